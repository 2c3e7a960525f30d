// What a convolution must compute, the least that it takes, and calls to try it on.
#include <numeric>

#include "conv/winograd.h"
#include "harness/epilogue_harness.h"
#include "harness/registry.h"
#include "ops/conv/conv.h"

namespace kjit::conv {
namespace {

// What an output pixel multiplies its surroundings by: [out_channels][height][width][in_channels]. Any
// weights in Winograd's domain amount to such a filter for each pixel of a tile.
struct Filter {
  int64_t height;
  int64_t width;
  std::vector<double> values;
};

class Reference {
 public:
  Reference(const Call& call, const Problem& problem, Values& values)
      : call_(call),
        problem_(problem),
        has_(problem.compiled),
        values_(values),
        form_(Form::of(has_[kForm])) {}

  void run() {
    values_[kOut].resize(element_count(*call_.tensors[kOut]));
    const int64_t tile = std::max<int64_t>(form_.winograd, 1);
    for (int64_t phase = 0; phase < tile * tile; ++phase) {
      const Filter filter = filter_for(phase / tile, phase % tile);
      for (int64_t image = 0; image < call_.tensors[kX]->shape[0]; ++image) {
        for (int64_t y = phase / tile; y < problem_.sizes[kHeight]; y += tile) {
          for (int64_t x = phase % tile; x < problem_.sizes[kWidth]; x += tile) {
            finish(image, y, x, filter, surroundings(image, y - phase / tile, x - phase % tile, filter));
          }
        }
      }
    }
  }

 private:
  [[nodiscard]] double weight(int64_t out_channel, int64_t position, int64_t channel) const {
    const std::vector<double>& all = values_[kWeight];
    if (!is_prepared(problem_))
      return all[(out_channel * has_[kInChannels] + channel) * taps_of(problem_) + position];
    const int64_t* shape = call_.tensors[kWeight]->shape;
    const double* row = &all[(out_channel * shape[1] + position) * shape[2]];
    const int64_t high = channel + channel / kj::kBf16x3Run * kj::kBf16x3Run;
    return form_.bf16x3 ? row[high] + row[high + kj::kBf16x3Run] : row[channel];
  }

  // How much of the weight at a position reaches a tap, for this pixel of a tile.
  template <int kOut>
  static double share(int64_t y, int64_t x, int64_t position, int64_t tap) {
    static constexpr kj::conv::Winograd<kOut> kMatrices;
    const int64_t i = position / (kOut + 2);
    const int64_t j = position % (kOut + 2);
    return kMatrices.a[y][i] * kMatrices.b[i][tap / (kOut + 2)] * kMatrices.a[x][j] *
           kMatrices.b[j][tap % (kOut + 2)];
  }

  [[nodiscard]] Filter filter_for(int64_t y, int64_t x) const {
    const int64_t taps = form_.positions(taps_of(problem_));
    const int64_t channels = has_[kInChannels];
    Filter filter{form_.winograd == 0 ? has_[kKernelHeight] : form_.winograd + 2, 0,
                  std::vector<double>(has_[kOutChannels] * taps * channels)};
    filter.width = taps / filter.height;
    for (int64_t pair = 0; pair < taps * taps; ++pair) {
      const auto [position, tap] = std::div(pair, taps);
      const double factor = form_.winograd == 0
                                ? static_cast<double>(position == tap)
                                : (form_.winograd == 2 ? share<2> : share<4>)(y, x, position, tap);
      for (int64_t i = 0; factor != 0 && i < has_[kOutChannels] * channels; ++i) {
        filter.values[(i / channels * taps + tap) * channels + i % channels] +=
            factor * weight(i / channels, position, i % channels);
      }
    }
    return filter;
  }

  [[nodiscard]] std::vector<double> surroundings(int64_t image, int64_t y, int64_t x,
                                                 const Filter& filter) const {
    const int64_t* shape = call_.tensors[kX]->shape;
    std::vector<double> around(filter.height * filter.width * shape[1]);
    for (int64_t tap = 0; tap < filter.height * filter.width; ++tap) {
      const int64_t row =
          y * has_[kStrideY] + tap / filter.width * has_[kDilationY] - call_.scalars[kPadding].integer;
      const int64_t column =
          x * has_[kStrideX] + tap % filter.width * has_[kDilationX] - call_.scalars[kPadding + 1].integer;
      if (row < 0 || row >= shape[2] || column < 0 || column >= shape[3]) continue;
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        around[tap * shape[1] + channel] =
            values_[kX][((image * shape[1] + channel) * shape[2] + row) * shape[3] + column];
      }
    }
    return around;
  }

  void finish(int64_t image, int64_t y, int64_t x, const Filter& filter, const std::vector<double>& around) {
    for (int64_t channel = 0; channel < has_[kOutChannels]; ++channel) {
      const int64_t at =
          ((image * has_[kOutChannels] + channel) * problem_.sizes[kHeight] + y) * problem_.sizes[kWidth] + x;
      double value = std::inner_product(around.begin(), around.end(), &filter.values[channel * around.size()],
                                        has_[kBiasDtype] == kNoDtype ? 0.0 : values_[kBias][channel]);
      value = activated(static_cast<kj_activation>(has_[kActivation]), value);
      values_[kOut][at] = value + (has_[kResidual] != 0 ? values_[kResidualInput][at] : 0);
    }
  }

  const Call& call_;
  const Problem& problem_;
  const decltype(Problem::compiled)& has_;
  Values& values_;
  const Form form_;
};

// The contract. The absolute part is for outputs so few that they may all cancel.
Tolerance contract_of(const Problem& problem) {
  const double bound = needs_all_of_f32(problem) ? 2e-5 : operand_dtype(problem) == KJ_BF16 ? 6e-3 : 1e-3;
  const double allowed = problem.compiled[kAllows4x4] != 0 && !needs_all_of_f32(problem) ? 5 * bound : bound;
  const double outputs =
      work_of(problem).flops / 2 / static_cast<double>(taps_of(problem) * problem.compiled[kInChannels]);
  return {.relative_l2 = allowed, .absolute = outputs < 64 ? allowed : 0};
}

ExampleTensor example_weight(const Problem& problem, Dice& dice) {
  const auto& has = problem.compiled;
  const Form form = Form::of(has[kForm]);
  ExampleTensor weight =
      is_prepared(problem)
          ? dense_example(form.stored_dtype(has[kWeightDtype]),
                          form.shape(has[kOutChannels], has[kInChannels], taps_of(problem)))
          : example_images(has[kWeightDtype],
                           std::array<int64_t, 4>{has[kOutChannels], has[kInChannels], has[kKernelHeight],
                                                  has[kKernelWidth]},
                           is_channels_last(problem) != dice.sometimes() ? Layout::nhwc : Layout::nchw);
  weight.deviation = 1 / std::sqrt(static_cast<double>(taps_of(problem) * has[kInChannels]));
  if (form.bf16x3) {
    weight.value_of = [](int64_t position, double drawn) {
      return position / kj::kBf16x3Run % 2 == 0 ? drawn : drawn / 1024;
    };
  }
  return weight;
}

class ConvHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  [[nodiscard]] Problem stand_in(const Problem& problem) const override;
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;
};

// The image's size is taken for the output's, as it is for a kernel with stride 1 and the usual padding.
void ConvHarness::apply_shape(std::span<const int64_t> shape, Problem& problem) const {
  if (shape.size() != 4) refuse("{} is not batch x channels x height x width", format_extents(shape));
  set_field("in_channels", shape[1], problem);
  set_field("batch", shape[0], problem);
  set_field("height", shape[2], problem);
  set_field("width", shape[3], problem);
}

void ConvHarness::reference(const Call& call, Values& values, const RunOnDevice& run) const {
  Reference(call, CheckedCall(op_, call).problem, values).run();
  apply_epilogue(call, kEpilogueSlots, kOut, values, run);
}

Example ConvHarness::example(const Problem& problem, uint64_t seed) const {
  const auto& has = problem.compiled;
  Dice dice(seed);
  Example example;
  const auto set = [&](int slot, int64_t value) { example.scalars[slot].integer = value; };
  std::array<int64_t, 4> in{problem.sizes[kBatch], has[kInChannels]};
  for (const int axis : {0, 1}) {
    const int64_t window = window_of(problem, axis, problem.sizes[kHeight + axis]);
    const int64_t usual = span_of(problem, axis) / 2;
    const int64_t before = std::min(dice.sometimes() ? dice.below(usual + 2) : usual, (window - 1) / 2);
    const int64_t after = std::min(dice.sometimes() ? dice.below(usual + 2) : usual, (window - 1) / 2);
    in[2 + axis] = window - before - after + dice.below(has[kStrideY + axis]);
    set(kPadding + axis, before);
    set(kPadding + 2 + axis, after);
    set(kStrides + axis, has[kStrideY + axis]);
    set(kDilations + axis, has[kDilationY + axis]);
    set(kPreparedKernel + axis, has[kKernelHeight + axis]);
  }
  set(kActivationCode, has[kActivation]);
  set(kFormCode, has[kForm]);
  set(kPreparedChannels, has[kInChannels]);

  const auto images = [&](const std::array<int64_t, 4>& shape) {
    const int64_t elements = shape[1] * shape[2] * shape[3];
    ExampleTensor tensor = example_images(has[kDtype], shape, static_cast<Layout>(has[kLayout]),
                                          round_up(elements, 8) - elements + 8 * dice.below(2));
    tensor.misalignment = has[kAligned] != 0 ? 0 : element_size(problem);
    return tensor;
  };
  auto& tensors = example.tensors;
  const std::array<int64_t, 4> out{in[0], has[kOutChannels], problem.sizes[kHeight], problem.sizes[kWidth]};
  tensors[kX].emplace(images(in)).mean = dice.sometimes() ? 0.3 : 0;
  tensors[kWeight] = example_weight(problem, dice);
  if (has[kBiasDtype] != kNoDtype)
    tensors[kBias].emplace(dense_example(has[kBiasDtype], std::span(out).subspan(1, 1))).deviation = 0.3;
  if (has[kResidual] != 0) tensors[kResidualInput] = images(out);
  const bool in_place = has[kResidual] != 0 && dice.sometimes();
  ExampleTensor& result = tensors[kOut].emplace(in_place ? tensors[kResidualInput].value() : images(out));
  result.in_place = in_place;
  result.tolerance = contract_of(problem);
  attach_epilogue(has[kEpilogue], kEpilogueSlots, kOut, seed, example);
  return example;
}

// Kernels take channel counts at run time, all but what they are multiples of.
Problem ConvHarness::stand_in(const Problem& problem) const {
  Problem small = problem;
  for (const int slot : {kInChannels, kOutChannels}) {
    small.compiled[slot] =
        std::min(problem.compiled[slot], (slot == kInChannels ? 128 : 256) + problem.compiled[slot] % 16);
  }
  small.sizes = {1, std::min<int64_t>(problem.sizes[kHeight], 17),
                 std::min<int64_t>(problem.sizes[kWidth], 18)};
  return small;
}

Work ConvHarness::work(const Problem& problem) const {
  const auto& has = problem.compiled;
  const double pixels = static_cast<double>(problem.sizes[kBatch]) *
                        static_cast<double>(problem.sizes[kHeight] * problem.sizes[kWidth]);
  const auto weights = static_cast<double>(taps_of(problem) * has[kInChannels] * has[kOutChannels]);
  const double per_pixel =
      1.0 * has[kInChannels] * has[kStrideY] * has[kStrideX] + has[kOutChannels] * (1.0 + has[kResidual]);
  return {.bytes = pixels * per_pixel * static_cast<double>(element_size(problem)) +
                   weights * static_cast<double>(dtype_size(has[kWeightDtype])),
          .flops = 2 * pixels * weights};
}

}  // namespace
}  // namespace kjit::conv

std::unique_ptr<kjit::OpHarness> kjit::conv2d_harness(const Op& op) {
  return std::make_unique<conv::ConvHarness>(op);
}
