// RMSNorm and LayerNorm, forward. RMSNorm is LayerNorm without the mean and the bias.
#pragma once

#include "dispatch/op.h"

namespace kjit {

namespace norm {

// The places of things in a Call and in a Problem.
enum Tensor : uint8_t { kX, kWeight, kOut, kRstd, kBias, kMean };
enum Scalar : uint8_t { kEps };
enum Compiled : uint8_t { kDtype, kCols, kWeightDtype, kBiasDtype, kAlign, kOuterDims };
enum Size : uint8_t { kRows };

}  // namespace norm

class NormOp final : public Op {
 public:
  explicit NormOp(bool centred) : centred_(centred) {}

  [[nodiscard]] std::string_view name() const override { return centred_ ? "layer_norm" : "rms_norm"; }
  [[nodiscard]] std::span<const Operand> operands() const override;
  [[nodiscard]] std::span<const Field> fields() const override;
  [[nodiscard]] std::span<const Variant> variants() const override;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  void complete(Problem& problem) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> choices(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::optional<Solution> generic(const Problem& problem) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(const Call& call, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& /*problem*/, const Target& /*target*/) const override {
    return 0;
  }

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  void reference(const Call& call, Values& values) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;

 private:
  [[nodiscard]] Problem problem_of(const Call& call) const override;

  bool centred_;
};

}  // namespace kjit
