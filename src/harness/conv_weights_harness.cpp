// What prepared weights must hold, and calls to try that on.
#include "conv/winograd.h"
#include "harness/example_parts.h"
#include "harness/registry.h"
#include "ops/conv/weights_op.h"

namespace kjit::conv::weights {
namespace {

template <int kSide>
double transformed(const double* kernel, int64_t position) {
  constexpr kj::conv::Winograd<kSide> kMatrices;
  double sum = 0;
  for (int tap = 0; tap < 9; ++tap) {
    sum += kMatrices.g[position / (kSide + 2)][tap / 3] * kernel[tap] *
           kMatrices.g[position % (kSide + 2)][tap % 3];
  }
  return sum;
}

// The sum of the taps that fall on one input pixel of the upsampled image.
double summed(const double* kernel, int64_t position) {
  const auto reaches = [](int64_t tap, int64_t phase, int64_t input) {
    return (tap + phase + 1) / 2 - phase == input;
  };
  double sum = 0;
  for (int tap = 0; tap < 9; ++tap) {
    if (reaches(tap / 3, position / 8, position / 2 % 2) && reaches(tap % 3, position / 4 % 2, position % 2))
      sum += kernel[tap];
  }
  return sum;
}

class WeightsHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    require_plain_weight(dense_example(KJ_F32, shape).view, 2);
    std::ranges::copy(shape, problem.sizes.begin());
    problem.sizes[kKernelDepth] = 1;
  }

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    const auto [out_channels, in_channels, height, width, depth] = first_sizes<5>(problem);
    std::vector shape{out_channels, in_channels, height, width};
    if (depth > 1) shape.insert(shape.begin() + 2, depth);
    const Form form = form_of(problem);
    Example example;
    example.scalars[kFormCode].integer = form.code();
    example.tensors[kWeight] =
        example_images(problem.compiled[kDtype], shape, Dice(seed).sometimes() ? Layout::nhwc : Layout::nchw);
    const kj_dtype stored = form.stored_dtype(operand_of(problem));
    Tolerance& tolerance =
        example.tensors[kOut]
            .emplace(dense_example(stored, form.shape(out_channels, in_channels, depth * height * width)))
            .tolerance = tolerance_of(stored);
    if (form.bf16x3) tolerance.allow_near_ties(KJ_BF16);
    return example;
  }

  void reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const override {
    const Form form = Form::of(call.scalars[kFormCode].integer);
    const int64_t* weight = call.tensors[kWeight]->shape;
    const int64_t* out = call.tensors[kOut]->shape;
    const int64_t taps = element_count(*call.tensors[kWeight]) / (weight[0] * weight[1]);
    values[kOut].assign(out[0] * out[1] * out[2], 0);
    for (int64_t i = 0; i < weight[0] * weight[1] * out[1]; ++i) {
      const int64_t position = i % out[1];
      const int64_t channel = i / out[1] % weight[1];
      const double* kernel = &values[kWeight][i / out[1] * taps];
      double* row = &values[kOut][(i / out[1] / weight[1] * out[1] + position) * out[2]];
      const double value = form.is_direct()     ? kernel[position]
                           : form.upsampled     ? summed(kernel, position)
                           : form.winograd == 2 ? transformed<2>(kernel, position)
                                                : transformed<4>(kernel, position);
      const int64_t column = form.bf16x3 ? channel + channel / kj::kBf16x3Run * kj::kBf16x3Run : channel;
      row[column] = value;
      if (form.bf16x3) row[column + kj::kBf16x3Run] = value - rounded(KJ_BF16, value);
    }
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const auto [out_channels, in_channels, height, width, depth] = first_sizes<5>(problem);
    const int64_t taps = depth * height * width;
    const Form form = form_of(problem);
    return {static_cast<double>(out_channels * (in_channels * taps * element_size(problem) +
                                                form.positions(taps) * form.padded_channels(in_channels) *
                                                    dtype_size(operand_of(problem))))};
  }
};

}  // namespace
}  // namespace kjit::conv::weights

std::unique_ptr<kjit::OpHarness> kjit::conv2d_weights_harness(const Op& op) {
  return std::make_unique<conv::weights::WeightsHarness>(op);
}
