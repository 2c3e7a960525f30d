// Two-dimensional convolution, as an implicit GEMM or by Winograd's algorithm.
#pragma once

#include "ops/conv/form.h"
#include "ops/conv/schema.h"

namespace kjit::conv {

// With these, the places of the smallest chunk can be counted in 31 bits.
inline constexpr int64_t kMaxSide = 1 << 20;  // of the padded input
inline constexpr int64_t kMaxStride = 64;
inline constexpr int64_t kMaxSpan = 512;  // of a dilated kernel
inline constexpr int64_t kMaxBatch = int64_t{1} << 30;

// `axis` is 0 for y and 1 for x.
inline int64_t span_of(const Problem& problem, int axis) {
  return int64_t{problem.compiled[kKernelHeight + axis] - 1} * problem.compiled[kDilationY + axis] + 1;
}
// The padded input that so many outputs see.
inline int64_t window_of(const Problem& problem, int axis, int64_t outputs) {
  return (outputs - 1) * problem.compiled[kStrideY + axis] + span_of(problem, axis);
}
inline int64_t taps_of(const Problem& problem) {
  return int64_t{problem.compiled[kKernelHeight]} * problem.compiled[kKernelWidth];
}
inline bool is_channels_last(const Problem& problem) {
  return static_cast<Layout>(problem.compiled[kLayout]) == Layout::nhwc;
}
inline bool is_prepared(const Problem& problem) { return problem.compiled[kForm] != 0; }

// What the GEMM multiplies.
inline kj_dtype operand_dtype(const Problem& problem) {
  return problem.compiled[kTf32] != 0 ? KJ_F32 : problem.compiled[kWeightDtype];
}
inline bool needs_all_of_f32(const Problem& problem) {
  return operand_dtype(problem) == KJ_F32 && problem.compiled[kTf32] == 0;
}

inline bool suits_winograd(const Problem& problem) {
  const auto* first = &problem.compiled[kKernelHeight];
  return std::ranges::equal(std::span(first, 6), std::array{3, 3, 1, 1, 1, 1});
}

// Refuses compiled fields that do not go together, in the words of a call.
void require_consistent(const Problem& problem);

std::span<const Variant> all_variants();
// That a legal choice reads its weights in.
Form form_of(const Problem& problem, const Choice& choice);

class ConvOp final : public Op {
 public:
  ConvOp();

  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const override;
  [[nodiscard]] size_t workspace_bound(const Problem& problem, const Target& target) const override;

  [[nodiscard]] std::vector<ProblemRange> companions(const ProblemRange& range,
                                                     const Choice& choice) const override;
};

}  // namespace kjit::conv
