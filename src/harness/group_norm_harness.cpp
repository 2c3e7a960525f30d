// What GroupNorm must compute, and calls to try it on.
#include <numeric>

#include "harness/example_parts.h"
#include "harness/registry.h"
#include "harness/spread.h"
#include "ops/group_norm/group_norm.h"

namespace kjit::group_norm {
namespace {

// With as many pixels as the problem's alignment needs, over up to `axes` spatial axes.
std::vector<int64_t> example_shape(const Problem& problem, size_t axes) {
  const int64_t step =
      layout_of(problem) == Layout::nchw ? problem.compiled[kAlign] / element_size(problem) : 1;
  std::vector<int64_t> shape{problem.sizes[kBatch], problem.compiled[kChannels],
                             ceil_div(problem.sizes[kPixels], step) * step};
  while (shape.size() < 2 + axes) {
    shape.push_back(std::gcd(shape[2], 6));
    shape[2] /= shape.back();
  }
  return shape;
}

// Of parts with equal counts.
Spread pooled(std::span<const Spread> parts) {
  std::vector<double> means;
  for (const Spread& part : parts) means.push_back(part.mean);
  Spread total = spread_of(means);
  for (const Spread& part : parts) total.variance += part.variance / static_cast<double>(parts.size());
  return total;
}

class GroupNormHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;
};

void GroupNormHarness::apply_shape(std::span<const int64_t> shape, Problem& problem) const {
  constexpr int64_t kUsualGroups = 32;
  if (shape.size() < 2) refuse("{} is not batch x channels x height x width", format_extents(shape));
  // Each factor is checked first, so that the product cannot overflow.
  int64_t pixels = 1;
  for (const int64_t extent : shape.subspan(2)) {
    set_field("pixels", extent, problem);
    set_field("pixels", pixels *= extent, problem);
  }
  set_field("pixels", pixels, problem);
  set_field("batch", shape[0], problem);
  set_field("channels", shape[1], problem);
  set_field("groups", std::gcd(shape[1], kUsualGroups), problem);
}

Example GroupNormHarness::example(const Problem& problem, uint64_t seed) const {
  const auto& has = problem.compiled;
  Dice dice(seed);
  const int64_t vector = has[kAlign] / element_size(problem);
  const std::vector<int64_t> shape = example_shape(problem, 1 + dice.below(3));
  const auto images = [&] {
    ExampleTensor tensor = example_images(has[kDtype], shape, layout_of(problem), dice.below(3) * vector);
    tensor.misalignment = has[kAlign] % kWidestAccess;
    return tensor;
  };

  Example example;
  example.scalars[kEps].real = dice.sometimes() ? 0.01 : KJ_DEFAULT_EPS;
  example.scalars[kGroupCount].integer = has[kGroups];
  example.scalars[kActivationCode].integer = has[kActivation];
  example.options = std::array<kj_options, 4>{0, 0, KJ_MEAN_ONLY, KJ_EPS_OUTSIDE_ROOT}[dice.below(4)];
  auto& tensors = example.tensors;
  ExampleTensor& x = tensors[kX].emplace(images());
  x.mean = 0.5;
  const bool in_place = dice.sometimes();
  ExampleTensor& out = tensors[kOut].emplace(in_place ? x : images());
  out.in_place = in_place;
  out.tolerance = tolerance_of(has[kDtype]);

  for (const auto& [operand, slot] : {std::pair(kWeight, kWeightDtype), std::pair(kBias, kBiasDtype)}) {
    if (has[slot] != kNoDtype) tensors[operand] = dense_example(has[slot], std::array{shape[1]});
  }
  if (has[kAddDtype] != kNoDtype) {
    tensors[kAdd]
        .emplace(dense_example(has[kAddDtype], std::array{dice.sometimes() ? 1 : shape[0], shape[1]}))
        .view.strides[0] += dice.below(3) * vector;
  }
  if (has[kStatistics] != 0) {
    const int64_t slices = has[kAddDtype] != kNoDtype || dice.sometimes() ? shape[1] : has[kGroups];
    const auto count = static_cast<double>(element_count(x.view)) / static_cast<double>(shape[0] * slices);
    // They need not be x's own, and this way a kernel that ignored them would fail.
    tensors[kStatisticsInput]
        .emplace(dense_example(KJ_F32, std::array<int64_t, 3>{shape[0], slices, 4}))
        .value_of = [count](int64_t position, double drawn) {
      return std::array{count, drawn, count * std::tanh(drawn) / 4,
                        count * (1 + std::abs(drawn))}[position % 4];
    };
  }
  for (const size_t operand : {kMean, kRstd}) {
    if (!dice.sometimes()) continue;
    tensors[operand]
        .emplace(dense_example(KJ_F32, std::array<int64_t, 2>{shape[0], has[kGroups]}))
        .tolerance = tolerance_of(KJ_F32);
  }
  return example;
}

void GroupNormHarness::reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const {
  const auto channels = static_cast<size_t>(call.tensors[kX]->shape[1]);
  const size_t pixels = values[kX].size() / channels / call.tensors[kX]->shape[0];
  const size_t length = channels / call.scalars[kGroupCount].integer * pixels;
  const double eps = call.scalars[kEps].real;
  const auto activation =
      static_cast<kj_activation>(checked_activation(call.scalars[kActivationCode].integer));
  // `plane` counts the channels of all images, and a tensor with fewer values repeats.
  const auto value_for = [&](size_t operand, size_t plane, double absent) {
    return values[operand].empty() ? absent : values[operand][plane % values[operand].size()];
  };

  const size_t slices = values[kStatisticsInput].size() / 4 / (values[kX].size() / length);
  const auto given_spread = [&](size_t nth) {
    std::vector<Spread> parts;
    for (size_t slice = nth * slices; slice < (nth + 1) * slices; ++slice) {
      const double* moments = &values[kStatisticsInput][4 * slice];
      const double offset = moments[2] / moments[0];
      parts.push_back(
          {moments[1] + offset + value_for(kAdd, slice, 0), moments[3] / moments[0] - offset * offset});
    }
    return pooled(parts);
  };

  std::vector<double> group(length);
  for (size_t first = 0; first < values[kX].size(); first += length) {
    for (size_t i = 0; i < length; ++i)
      group[i] = values[kX][first + i] + value_for(kAdd, (first + i) / pixels, 0);
    const auto [mean, variance] =
        values[kStatisticsInput].empty() ? spread_of(group) : given_spread(first / length);
    const double rstd = call.has(KJ_MEAN_ONLY)          ? 1
                        : call.has(KJ_EPS_OUTSIDE_ROOT) ? 1 / (std::sqrt(variance) + eps)
                                                        : 1 / std::sqrt(variance + eps);
    values[kMean].push_back(mean);
    values[kRstd].push_back(rstd);
    for (size_t i = 0; i < length; ++i) {
      const size_t plane = (first + i) / pixels;
      const double y = (group[i] - mean) * rstd * value_for(kWeight, plane, 1) + value_for(kBias, plane, 0);
      values[kOut].push_back(activated(activation, y));
    }
  }
}

Work GroupNormHarness::work(const Problem& problem) const {
  const double bytes = bytes_moved(problem);
  const double elements = bytes / 2 / static_cast<double>(element_size(problem));
  return {.bytes = bytes, .flops = 6 * elements};
}

}  // namespace
}  // namespace kjit::group_norm

std::unique_ptr<kjit::OpHarness> kjit::group_norm_harness(const Op& op) {
  return std::make_unique<group_norm::GroupNormHarness>(op);
}
