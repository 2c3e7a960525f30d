// The forms that weights are prepared in. Users store them, so a form never changes.
//
// Each is [out_channels][positions][padded_channels]. A position is a tap in row-major order, one of
// Winograd's 16 or 36, or after an upsample one of [phase y][phase x][tap y][tap x], each 0 or 1. The last
// axis is a group's input channels, and then zeros. A `split` form is bf16x3, for f32 on tensor cores: every
// 16 channels are their 16 high parts in bf16, and then their low parts.
#pragma once

#include "conv/args.h"
#include "ops/common/fields.h"

namespace kjit::conv {

inline constexpr int64_t kMaxChannels = 1 << 16;
inline constexpr int64_t kMaxKernelSide = 64;

// Indexed by kj_conv2d_form, where 0 stands for weights that are not prepared.
inline constexpr std::array<std::string_view, 8> kFormWords{
    "plain",     "direct",         "winograd_2x2", "winograd_4x4", "direct_split", "winograd_2x2_split",
    "upsampled", "upsampled_split"};

struct Form {
  int64_t winograd = 0;  // the side of an output tile, or 0
  bool bf16x3 = false;
  bool upsampled = false;

  bool operator==(const Form&) const = default;
  static Form of(int64_t code);
  // Only of a form that has one.
  [[nodiscard]] kj_conv2d_form code() const;

  // The others are only for 3x3 kernels.
  [[nodiscard]] bool is_direct() const { return winograd == 0 && !upsampled; }
  [[nodiscard]] int64_t positions(int64_t taps) const {
    if (upsampled) return int64_t{4} * kj::conv::kPhases;
    return winograd == 0 ? taps : (winograd + 2) * (winograd + 2);
  }
  [[nodiscard]] int64_t padded_channels(int64_t channels) const {
    return round_up(channels, bf16x3 ? kj::kBf16x3Run : 8);
  }
  [[nodiscard]] int64_t parts() const { return bf16x3 ? 2 : 1; }
  [[nodiscard]] kj_dtype stored_dtype(kj_dtype operand) const { return bf16x3 ? KJ_BF16 : operand; }

  [[nodiscard]] std::array<int64_t, 3> shape(int64_t out_channels, int64_t in_channels, int64_t taps) const {
    return {out_channels, positions(taps), padded_channels(in_channels) * parts()};
  }

  // What a kernel that reads or writes such an operand has compiled in.
  [[nodiscard]] std::vector<KernelSpec::Constant> config(kj_dtype operand) const {
    return {{"Operand", KernelSpec::ElementType{stored_dtype(operand)}},
            {"kBf16x3", bf16x3},
            {"kWinograd", winograd},
            {"kUpsampled", upsampled}};
  }
};

// Indexed as kFormWords is. Plain weights are read as the direct form.
inline constexpr auto kForms =
    std::to_array<Form>({{}, {}, {2}, {4}, {0, true}, {2, true}, {0, false, true}, {0, true, true}});
static_assert(kForms.size() == kFormWords.size());

inline Form Form::of(int64_t code) { return kForms.at(code); }
inline kj_conv2d_form Form::code() const {
  return static_cast<kj_conv2d_form>(std::find(kForms.begin() + KJ_FORM_DIRECT, kForms.end(), *this) -
                                     kForms.begin());
}

// For the kernels of templates/conv/spots.h.
template <class Args>
Launch spot_launch(int kernel, const Args& args, kj::conv::SpotShape shape, int64_t places,
                   int64_t channels) {
  return {.kernel = kernel,
          .blocks = blocks_in_lines(ceil_div(places, shape.places()) *
                                    ceil_div(channels, int64_t{shape.run} * shape.across)),
          .threads = kj::conv::kSpotThreads,
          .args = &args,
          .args_size = sizeof args};
}

// Refuses what is not [out_channels, in_channels] and so many spatial axes, within the limits.
void require_plain_weight(const kj_tensor& weight, int axes);
kj::conv::StridedWeights strided(const kj_tensor& plain);

// Of the op that prepares weights, at any sizes.
ProblemRange preparing(kj_dtype weight_dtype, kj_dtype operand, Form form);
KernelSpec prepare_kernel(kj_dtype weight_dtype, kj_dtype operand, Form form);
void launch_prepare(int kernel, const kj_tensor& weight, Form form, void* prepared, LaunchSink& sink);

}  // namespace kjit::conv
