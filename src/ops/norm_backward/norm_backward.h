// The backward pass of RMSNorm and LayerNorm, with or without a fused residual add.
#pragma once

#include "ops/norm_backward/schema.h"
#include "ops/rows/row_tiling.h"

namespace kjit::norm_backward {

class BackwardOp final : public Op {
 public:
  explicit BackwardOp(bool centred);

  void validate(CheckedCall& checked) const override;
  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  void complete(Problem& problem) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const override;

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  void reference(const Call& call, Values& values) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;

 private:
  bool centred_;
};

}  // namespace kjit::norm_backward
