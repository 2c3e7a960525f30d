// What a convolution must compute, the least that it takes, and calls to try it on.
#include <numeric>

#include "conv/winograd.h"
#include "harness/epilogue_harness.h"
#include "harness/registry.h"
#include "harness/spread.h"
#include "ops/conv/conv.h"
#include "ops/registry.h"

namespace kjit::conv {
namespace {

// What an output pixel multiplies its surroundings by: [out_channels][taps][a group's in_channels]. Any
// weights in Winograd's domain, or for an upsample, amount to such a filter for each pixel of a tile.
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
        form_(Form::of(has_[kForm])),
        channels_(per_group(problem, kInChannels)) {}

  void run() {
    values_[kOut].resize(element_count(*call_.tensors[kOut]));
    const int64_t tile = form_.upsampled ? 2 : std::max<int64_t>(form_.winograd, 1);
    for (int64_t phase = 0; phase < tile * tile; ++phase) {
      const Filter filter = filter_for(phase / tile, phase % tile);
      const int64_t inside = form_.winograd != 0 ? phase : 0;
      for (int64_t frame = 0; frame < call_.tensors[kX]->shape[0] * depth_of(problem_); ++frame) {
        for (int64_t y = phase / tile; y < problem_.sizes[kHeight]; y += tile) {
          for (int64_t x = phase % tile; x < problem_.sizes[kWidth]; x += tile)
            finish(frame, y, x, filter, surroundings(frame, y - inside / tile, x - inside % tile, filter));
        }
      }
    }
  }

 private:
  [[nodiscard]] int64_t padding(int axis) const {
    return axis < first_axis(problem_) ? 0 : call_.scalars[padding_slot(problem_, axis, 0)].integer;
  }

  [[nodiscard]] double weight(int64_t out_channel, int64_t position, int64_t channel) const {
    const std::vector<double>& all = values_[kWeight];
    if (!is_prepared(problem_))
      return all[(out_channel * channels_ + channel) * taps_of(problem_) + position];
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

  // Likewise. Where two taps see the same input pixel, the outer tap or the middle one stands for both.
  [[nodiscard]] double upsampled_share(int64_t y, int64_t x, int64_t position, int64_t tap) const {
    const int64_t phase = (y + padding(0) + 1) % 2 * 2 + (x + padding(1) + 1) % 2;
    const int64_t down = position / 2 % 2 * (1 + phase / 2);
    const int64_t right = position % 2 * (1 + phase % 2);
    return static_cast<double>(position / 4 == phase && tap == 3 * down + right);
  }

  [[nodiscard]] Filter filter_for(int64_t y, int64_t x) const {
    const int64_t positions = form_.positions(taps_of(problem_));
    const int64_t taps = form_.winograd != 0 ? positions : taps_of(problem_);
    Filter filter{form_.winograd == 0 ? has_[kKernelHeight] : form_.winograd + 2,
                  form_.winograd == 0 ? has_[kKernelWidth] : form_.winograd + 2,
                  std::vector<double>(has_[kOutChannels] * taps * channels_)};
    const auto add = [&](int64_t position, int64_t tap, double factor) {
      for (int64_t i = 0; factor != 0 && i < has_[kOutChannels] * channels_; ++i) {
        filter.values[(i / channels_ * taps + tap) * channels_ + i % channels_] +=
            factor * weight(i / channels_, position, i % channels_);
      }
    };
    for (int64_t tap = 0; tap < taps; ++tap) {
      if (form_.is_direct()) add(tap, tap, 1);
      for (int64_t position = 0; !form_.is_direct() && position < positions; ++position) {
        add(position, tap,
            form_.upsampled ? upsampled_share(y, x, position, tap)
                            : (form_.winograd == 2 ? share<2> : share<4>)(y, x, position, tap));
      }
    }
    return filter;
  }

  // [groups][taps][a group's channels]
  [[nodiscard]] std::vector<double> surroundings(int64_t frame, int64_t y, int64_t x,
                                                 const Filter& filter) const {
    const kj_tensor& input = *call_.tensors[kX];
    const std::array<int64_t, 3> sides{is_volume(problem_) ? input.shape[2] : 1, input.shape[input.rank - 2],
                                       input.shape[input.rank - 1]};
    const int64_t taps = setting_of(problem_, kKernelDepth) * filter.height * filter.width;
    std::vector<double> around(taps * has_[kInChannels]);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const std::array outputs{frame % depth_of(problem_), y, x};
      const std::array steps{tap / filter.width / filter.height, tap / filter.width % filter.height,
                             tap % filter.width};
      bool inside = true;
      int64_t pixel = 0;
      for (int i = 0; i < 3; ++i) {
        const int axis = i + kDepthAxis;
        const int64_t at = (outputs[i] * setting_of(problem_, kStrideY + axis) +
                            steps[i] * setting_of(problem_, kDilationY + axis) - padding(axis)) >>
                           has_[kUpsample];
        inside = inside && at >= 0 && at < sides[i];
        pixel = pixel * sides[i] + at;
      }
      for (int64_t channel = 0; inside && channel < has_[kInChannels]; ++channel) {
        const int64_t plane = frame / depth_of(problem_) * has_[kInChannels] + channel;
        around[(channel / channels_ * taps + tap) * channels_ + channel % channels_] =
            values_[kX][plane * sides[0] * sides[1] * sides[2] + pixel];
      }
    }
    return around;
  }

  void finish(int64_t frame, int64_t y, int64_t x, const Filter& filter, const std::vector<double>& around) {
    const int64_t length = std::ssize(around) / has_[kGroups];
    const int64_t depth = depth_of(problem_);
    for (int64_t channel = 0; channel < has_[kOutChannels]; ++channel) {
      const int64_t plane = frame / depth * has_[kOutChannels] + channel;
      const int64_t at =
          ((plane * depth + frame % depth) * problem_.sizes[kHeight] + y) * problem_.sizes[kWidth] + x;
      const double* inputs = &around[channel / per_group(problem_, kOutChannels) * length];
      double value = std::inner_product(inputs, inputs + length, &filter.values[channel * length], 0.0);
      if (has_[kScaleDtype] != kNoDtype) value *= values_[kScale][channel];
      if (has_[kBiasDtype] != kNoDtype) value += values_[kBias][channel];
      if (has_[kAddDtype] != kNoDtype) value += values_[kAdd][plane % values_[kAdd].size()];
      value = activated(static_cast<kj_activation>(has_[kActivation]), value);
      if (has_[kResidual] != 0) value += values_[kResidualInput][at];
      values_[kOut][at] = has_[kReluAfterResidual] != 0 ? activated(KJ_ACTIVATION_RELU, value) : value;
    }
  }

  const Call& call_;
  const Problem& problem_;
  const decltype(Problem::compiled)& has_;
  Values& values_;
  const Form form_;
  const int64_t channels_;  // a group's inputs
};

// The contract. The absolute part is for outputs so few that they may all cancel.
Tolerance contract_of(const Problem& problem) {
  const double bound = needs_all_of_f32(problem) ? 2e-5 : operand_dtype(problem) == KJ_BF16 ? 6e-3 : 1e-3;
  const double allowed = problem.compiled[kAllows4x4] != 0 && !needs_all_of_f32(problem) ? 5 * bound : bound;
  const double outputs =
      work_of(problem).flops / 2 / static_cast<double>(taps_of(problem) * per_group(problem, kInChannels));
  return {.relative_l2 = allowed, .absolute = outputs < 64 ? allowed : 0};
}

ExampleTensor example_weight(const Problem& problem, Dice& dice) {
  const auto& has = problem.compiled;
  const Form form = Form::of(has[kForm]);
  const int64_t channels = per_group(problem, kInChannels);
  std::vector<int64_t> shape{has[kOutChannels], channels};
  for (int axis = first_axis(problem); axis < 2; ++axis) shape.push_back(has[kKernelHeight + axis]);
  ExampleTensor weight =
      is_prepared(problem)
          ? dense_example(form.stored_dtype(has[kWeightDtype]),
                          form.shape(has[kOutChannels], channels, taps_of(problem)))
          : example_images(has[kWeightDtype], shape,
                           is_channels_last(problem) != dice.sometimes() ? Layout::nhwc : Layout::nchw);
  weight.deviation = 1 / std::sqrt(static_cast<double>(taps_of(problem) * channels));
  if (form.bf16x3) {
    weight.value_of = [](int64_t position, double drawn) {
      return position / kj::kBf16x3Run % 2 == 0 ? drawn : drawn / 1024;
    };
  }
  return weight;
}

struct Extent {
  int64_t input;
  int64_t before;
  int64_t after;
  int64_t output;
};

Extent example_extent(const Problem& problem, int axis, Dice& dice) {
  const int64_t stride = problem.compiled[kStrideY + axis];
  const int64_t factor = 1 + problem.compiled[kUpsample];
  const int64_t span = span_of(problem, axis);
  const int64_t window = std::max(window_of(problem, axis, problem.sizes[size_slot(axis)]), factor);
  const auto padding = [&] {
    return std::min(dice.sometimes() ? dice.below(span / 2 + 2) : span / 2, (window - factor) / 2);
  };
  const int64_t before = padding();
  const int64_t after = padding();
  const int64_t side = window - before - after + dice.below(stride);
  // An upsampled side is even, so an odd pixel becomes padding.
  return {side / factor, before, after + side % factor, (side + before + after - span) / stride + 1};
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
  const bool volume = &op_ == &conv3d_op();
  if (shape.size() != (volume ? 5 : 4))
    refuse("{} is not batch x channels x {}height x width", format_extents(shape), volume ? "depth x " : "");
  set_field("in_channels", shape[1], problem);
  set_field("batch", shape[0], problem);
  if (volume) set_field("depth", shape[2], problem);
  set_field("height", shape[shape.size() - 2], problem);
  set_field("width", shape.back(), problem);
}

void ConvHarness::reference(const Call& call, Values& values, const RunOnDevice& run) const {
  Reference(call, CheckedCall(op_, call).problem, values).run();
  apply_epilogue(call, kEpilogueSlots, kOut, values, run);
  const kj_tensor* statistics = call.tensors[kStatisticsOutput];
  if (statistics == nullptr) return;
  // The kernels leave the pivot at the mean.
  const size_t length = values[kOut].size() / (statistics->shape[0] * statistics->shape[1]);
  const auto count = static_cast<double>(length);
  values[kStatisticsOutput].clear();
  for (size_t first = 0; first < values[kOut].size(); first += length) {
    const Spread spread = spread_of(std::span(values[kOut]).subspan(first, length));
    for (const double value : {count, spread.mean, 0.0, count * spread.variance})
      values[kStatisticsOutput].push_back(value);
  }
}

Example ConvHarness::example(const Problem& problem, uint64_t seed) const {
  const auto& has = problem.compiled;
  Dice dice(seed);
  Example example;
  const auto set = [&](int slot, int64_t value) { example.scalars[slot].integer = value; };
  std::vector<int64_t> in{problem.sizes[kBatch], has[kInChannels]};
  std::vector<int64_t> out{problem.sizes[kBatch], has[kOutChannels]};
  for (int axis = first_axis(problem); axis < 2; ++axis) {
    const Extent extent = example_extent(problem, axis, dice);
    in.push_back(extent.input);
    out.push_back(extent.output);
    set(padding_slot(problem, axis, 0), extent.before);
    set(padding_slot(problem, axis, 1), extent.after);
    set(kStrides + axis, has[kStrideY + axis]);
    set(kDilations + axis, has[kDilationY + axis]);
    set(kPreparedKernel + axis, has[kKernelHeight + axis]);
  }
  set(kActivationCode, has[kActivation]);
  set(kFormCode, has[kForm]);
  set(kPreparedChannels, per_group(problem, kInChannels));
  set(kGroupCount, has[kGroups]);
  set(kUpsampleFactor, 1 + has[kUpsample]);

  const auto images = [&](const std::vector<int64_t>& shape) {
    const int64_t elements = std::accumulate(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies());
    ExampleTensor tensor = example_images(has[kDtype], shape, static_cast<Layout>(has[kLayout]),
                                          round_up(elements, 8) - elements + 8 * dice.below(2));
    tensor.misalignment = has[kAligned] != 0 ? 0 : element_size(problem);
    return tensor;
  };
  auto& tensors = example.tensors;
  tensors[kX].emplace(images(in)).mean = dice.sometimes() ? 0.3 : 0;
  tensors[kWeight] = example_weight(problem, dice);
  if (has[kBiasDtype] != kNoDtype)
    tensors[kBias].emplace(dense_example(has[kBiasDtype], std::span(out).subspan(1, 1))).deviation = 0.3;
  if (has[kScaleDtype] != kNoDtype) {
    ExampleTensor& scale =
        tensors[kScale].emplace(dense_example(has[kScaleDtype], std::span(out).subspan(1, 1)));
    scale.mean = 1;
    scale.deviation = 0.3;
  }
  if (has[kResidual] != 0) tensors[kResidualInput] = images(out);
  const bool in_place = has[kResidual] != 0 && dice.sometimes();
  ExampleTensor& result = tensors[kOut].emplace(in_place ? tensors[kResidualInput].value() : images(out));
  result.in_place = in_place;
  result.tolerance = contract_of(problem);
  if (has[kAddDtype] != kNoDtype)
    tensors[kAdd] = dense_example(has[kAddDtype], std::array{dice.sometimes() ? 1 : out[0], out[1]});
  if (has[kStatistics] != kNoStatistics) {
    const int64_t slices = has[kStatistics] == kOfChannels ? out[1] : std::gcd(out[1] / 4, 32);
    const double bound = 4 * std::max(result.tolerance.relative_l2, 1e-4);
    tensors[kStatisticsOutput]
        .emplace(dense_example(KJ_F32, std::array<int64_t, 3>{out[0], slices, 4}))
        .tolerance = {.relative_l2 = bound, .absolute = bound};
  }
  attach_epilogue(has[kEpilogue], kEpilogueSlots, kOut, seed, example);
  return example;
}

// Kernels take channel counts at run time, all but what they are multiples of.
Problem ConvHarness::stand_in(const Problem& problem) const {
  Problem small = problem;
  const int32_t groups = problem.compiled[kGroups];
  small.compiled[kGroups] = std::min(groups, 16 + groups % 16);
  for (const int slot : {kInChannels, kOutChannels}) {
    const auto own = static_cast<int32_t>(per_group(problem, slot));
    small.compiled[slot] =
        small.compiled[kGroups] * std::min(own, slot == kInChannels ? 65 + (own - 1) % 64 : 256 + own % 16);
  }
  small.sizes = {1, std::min<int64_t>(problem.sizes[kHeight], 17),
                 std::min<int64_t>(problem.sizes[kWidth], 18), std::min<int64_t>(problem.sizes[kDepth], 2)};
  return small;
}

Work ConvHarness::work(const Problem& problem) const {
  const auto& has = problem.compiled;
  const double pixels = pixels_of(problem);
  const auto weights =
      static_cast<double>(taps_of(problem) * per_group(problem, kInChannels) * has[kOutChannels]);
  const double inputs = static_cast<double>(setting_of(problem, kStrideZ)) * has[kStrideY] * has[kStrideX] /
                        (has[kUpsample] != 0 ? 4 : 1);
  const double per_pixel = inputs * has[kInChannels] + has[kOutChannels] * (1.0 + has[kResidual]);
  return {.bytes = pixels * per_pixel * static_cast<double>(element_size(problem)) +
                   weights * static_cast<double>(dtype_size(has[kWeightDtype])),
          .flops = 2 * pixels * weights};
}

}  // namespace
}  // namespace kjit::conv

std::unique_ptr<kjit::OpHarness> kjit::conv_harness(const Op& op) {
  return std::make_unique<conv::ConvHarness>(op);
}
