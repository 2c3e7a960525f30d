// Convolution in 2D and 3D: as an implicit GEMM, by Winograd's algorithm, or depthwise.
#pragma once

#include "ops/conv/form.h"
#include "ops/conv/schema.h"

namespace kjit::conv {

// With these, the places of the smallest chunk can be counted in 31 bits.
inline constexpr int64_t kMaxSide = 1 << 20;  // of the padded input
inline constexpr int64_t kMaxStride = 64;
inline constexpr int64_t kMaxSpan = 512;  // of a dilated kernel
inline constexpr int64_t kMaxBatch = int64_t{1} << 30;

// How finely a call's statistics divide the channels, which is what a kernel may add up together.
enum Statistics : uint8_t { kNoStatistics, kOfChannels, kOfQuads };
inline constexpr std::array<std::string_view, 3> kStatisticsWords{"none", "channels", "quads"};

inline bool is_volume(const Problem& problem) { return problem.compiled[kKernelDepth] != 0; }
inline int first_axis(const Problem& problem) { return is_volume(problem) ? kDepthAxis : 0; }
// In a tensor's shape, and among the sizes.
inline int place_of(const Problem& problem, int axis) { return 2 + axis - first_axis(problem); }
inline int size_slot(int axis) { return axis == kDepthAxis ? kDepth : kHeight + axis; }
// `side` is 0 before the image, and 1 after it.
inline int padding_slot(const Problem& problem, int axis, int side) {
  return kPadding + side * (2 - first_axis(problem)) + axis - first_axis(problem);
}
// A kernel's side, a stride or a dilation. In 2D, that of the depth is 1.
inline int64_t setting_of(const Problem& problem, int slot) { return std::max(problem.compiled[slot], 1); }
inline int64_t depth_of(const Problem& problem) { return std::max<int64_t>(problem.sizes[kDepth], 1); }
inline double pixels_of(const Problem& problem) {
  return static_cast<double>(problem.sizes[kBatch] * depth_of(problem)) *
         static_cast<double>(problem.sizes[kHeight] * problem.sizes[kWidth]);
}
inline double outputs_of(const Problem& problem) {
  return pixels_of(problem) * problem.compiled[kOutChannels];
}

inline int64_t span_of(const Problem& problem, int axis) {
  return (setting_of(problem, kKernelHeight + axis) - 1) * setting_of(problem, kDilationY + axis) + 1;
}
// The padded input that so many outputs see.
inline int64_t window_of(const Problem& problem, int axis, int64_t outputs) {
  return (outputs - 1) * setting_of(problem, kStrideY + axis) + span_of(problem, axis);
}
inline int64_t frame_taps_of(const Problem& problem) {
  return int64_t{problem.compiled[kKernelHeight]} * problem.compiled[kKernelWidth];
}
inline int64_t taps_of(const Problem& problem) {
  return setting_of(problem, kKernelDepth) * frame_taps_of(problem);
}
inline bool is_grouped(const Problem& problem) { return problem.compiled[kGroups] > 1; }
// `slot` is kInChannels or kOutChannels.
inline int64_t per_group(const Problem& problem, int slot) {
  return is_grouped(problem) ? problem.compiled[slot] / problem.compiled[kGroups] : problem.compiled[slot];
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

// What every form but the direct ones needs.
inline bool is_plain_3x3(const Problem& problem) {
  const auto* first = &problem.compiled[kKernelDepth];
  return std::ranges::equal(std::span(first, 9), std::array{0, 3, 3, 0, 1, 1, 0, 1, 1}) &&
         !is_grouped(problem);
}

// Whether a tensor map can have these images' address and stride.
inline bool suits_tma(const kj_tensor& images) {
  return start_bits(&images) * dtype_size(images.dtype) % kWidestAccess == 0 &&
         (images.shape[0] <= 1 || (images.strides[0] > 0 && images.strides[0] < int64_t{1} << 37));
}

// Refuses compiled fields that do not go together, in the words of a call.
void require_consistent(const Problem& problem);

std::span<const Variant> all_variants();
// That a legal choice reads its weights in.
Form form_of(const Problem& problem, const Choice& choice);

class ConvOp : public Op {
 public:
  ConvOp(const Schema& schema, std::span<const Field> fields);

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

 private:
  int axes_;  // spatial ones
};

}  // namespace kjit::conv
