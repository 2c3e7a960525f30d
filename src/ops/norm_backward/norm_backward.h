// The backward pass of RMSNorm and LayerNorm, with or without a fused residual add.
#pragma once

#include "ops/norm_backward/schema.h"
#include "ops/rows/row_tiling.h"

namespace kjit::norm_backward {

class BackwardOp final : public Op {
 public:
  explicit BackwardOp(bool centred);

  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const override;

 private:
  bool centred_;
};

}  // namespace kjit::norm_backward
