// What a mixture of experts must compute, and calls to try it on.
#include <numeric>

#include "harness/example_parts.h"
#include "harness/linear_harness.h"
#include "harness/registry.h"
#include "ops/experts/experts.h"

namespace kjit::experts {
namespace {

// Each is an expert's id and its weight.
using Routing = std::vector<std::pair<int64_t, double>>;

// The positions of the `count` largest, the first among equals.
std::vector<int64_t> best_of(std::span<const double> keys, int64_t count) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return keys[a] > keys[b]; });
  order.resize(std::min(count, std::ssize(order)));
  return order;
}

void keep_best_groups(const Call& call, std::vector<double>& keys) {
  const int64_t groups = call.scalars[kGroups].integer;
  const int64_t size = std::ssize(keys) / groups;
  std::vector<double> of_groups(groups);
  for (int64_t group = 0; group < groups; ++group) {
    const std::span<const double> members = std::span(keys).subspan(group * size, size);
    for (const int64_t best : best_of(members, call.tensors[kRouterBias] != nullptr ? 2 : 1))
      of_groups[group] += members[best];
  }
  const std::vector<int64_t> kept = best_of(of_groups, call.scalars[kTopGroups].integer);
  for (int64_t expert = 0; expert < std::ssize(keys); ++expert) {
    if (std::ranges::count(kept, expert / size) == 0) keys[expert] = -HUGE_VAL;
  }
}

Routing routing_of(const Call& call, const Problem& problem, const Values& values, int64_t token) {
  const int64_t top_k = problem.sizes[kTopK];
  const int64_t experts = problem.compiled[kRoutedExperts];
  Routing routing;
  for (int64_t pair = token * top_k; experts == 0 && pair < (token + 1) * top_k; ++pair)
    routing.emplace_back(values[kExpertIds][pair], values[kExpertWeights][pair]);
  if (experts == 0) return routing;

  const std::span<const double> logits = std::span(values[kRouterLogits]).subspan(token * experts, experts);
  const double mass = std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus(),
                                            [](double logit) { return std::exp(logit); });
  const auto score = [&](int64_t expert) {
    return std::exp(logits[expert]) /
           (problem.compiled[kScoring] == device::kSoftmax ? mass : 1 + std::exp(logits[expert]));
  };
  std::vector<double> keys(logits.begin(), logits.end());
  for (int64_t expert = 0; expert < std::ssize(values[kRouterBias]); ++expert)
    keys[expert] = score(expert) + values[kRouterBias][expert];
  if (call.scalars[kGroups].integer != 0) keep_best_groups(call, keys);
  double sum = 0;
  for (const int64_t expert : best_of(keys, top_k)) sum += routing.emplace_back(expert, score(expert)).second;
  for (auto& [expert, weight] : routing) weight /= call.has(KJ_RENORMALIZE) ? sum : 1;
  return routing;
}

// One expert's matrix times `in`, plus its bias.
std::vector<double> multiply(const Problem& problem, const Values& values, Tensor weight, int64_t expert,
                             std::span<const double> in) {
  const Problem gemm = gemm_of(problem, weight);
  const int64_t rows = linear::weight_rows_of(gemm);
  const kj::linear::PreparedRow form{problem.compiled[kForm], static_cast<int>(in.size())};
  const std::vector<double>& biases = values[kGateUpBias + weight - kGateUp];
  const std::vector<double>& scales = values[kGateUpScale + weight - kGateUp];
  const int32_t scaling = problem.compiled[kWeightScaling];
  std::vector<double> sums;
  for (int64_t row = expert * rows; row < (expert + 1) * rows; ++row) {
    double& sum = sums.emplace_back(biases.empty() ? 0 : biases[row]);
    for (int64_t k = 0; k < std::ssize(in); ++k) {
      const int64_t scale = scaling == kj::linear::kBlockScales     ? row / 128 * form.steps() + k / 128
                            : scaling == kj::linear::kChannelScales ? row
                                                                    : expert;
      sum += in[k] * (linear::is_prepared(gemm)
                          ? linear::prepared_weight(form, &values[weight][row * form.bytes()], k)
                          : values[weight][row * in.size() + k] * (scales.empty() ? 1 : scales[scale]));
    }
  }
  return sums;
}

class Maker {
 public:
  Maker(const Problem& problem, uint64_t seed) : problem_(problem), has_(problem.compiled), dice_(seed) {
    // A router's experts bound the other counts.
    const int64_t most = has_[kRoutedExperts] != 0 ? has_[kRoutedExperts] : kMaxExperts;
    held_ = std::min(problem.sizes[kHeldExperts], most);
    top_k_ = std::min(problem.sizes[kTopK], most);
  }

  Example make() {
    auto& scalars = example_.scalars;
    scalars[kActivationCode].integer = has_[kActivation];
    scalars[kGateLimit].real = 1.25 * has_[kGateTerms];
    scalars[kGateAlpha].real = has_[kGateTerms] != 0 ? 1.702 : 1;
    scalars[kRoutedScale].real = dice_.sometimes() ? 0.5 : 1;
    const std::vector<int64_t> shape{problem_.sizes[kTokens], has_[kHidden]};
    add(kX, has_[kDtype], shape).view.strides[0] += 8 * dice_.below(2);
    const bool adds = dice_.sometimes();
    if (adds) add(kResidual, has_[kDtype], shape);
    ExampleTensor& out = add(kOut, has_[kDtype], shape);
    out.in_place = adds && dice_.sometimes();
    // The activations are rounded after each GEMM.
    const double bound = has_[kDtype] == KJ_F32 ? 2e-5 : has_[kDtype] == KJ_F16 ? 2e-3 : 1.2e-2;
    out.tolerance = {.relative_l2 = bound, .absolute = bound / 100};
    for (const Tensor weight : {kGateUp, kDown}) add_matrices(weight);
    if (has_[kRoutedExperts] != 0) {
      add_router();
    } else {
      add_routing();
    }
    return example_;
  }

 private:
  ExampleTensor& add(size_t operand, kj_dtype dtype, const std::vector<int64_t>& shape, double mean = 0,
                     double deviation = 1) {
    ExampleTensor& tensor = example_.tensors[operand].emplace(dense_example(dtype, shape));
    tensor.mean = mean;
    tensor.deviation = deviation;
    return tensor;
  }

  void add_matrices(Tensor weight) {
    const Problem gemm = gemm_of(problem_, weight);
    const size_t nth = weight - kGateUp;
    const int64_t rows = linear::weight_rows_of(gemm);
    const int features = gemm.compiled[linear::kInFeatures];
    if (has_[kBiasDtype] != kNoDtype) add(kGateUpBias + nth, has_[kBiasDtype], {held_, rows}, 0, 0.3);
    example_.scalars[kFormCodes + nth].integer = has_[kForm];
    example_.scalars[kPreparedFeatures + nth].integer = features;
    if (linear::is_prepared(gemm)) {
      example_.tensors[weight] = linear::example_prepared({has_[kForm], features}, held_ * rows);
      return;
    }
    const double size = 1 / std::sqrt(features);
    const int32_t scaling = has_[kWeightScaling];
    add(weight, has_[kWeightDtype], {held_, rows, features}, 0,
        scaling == kj::linear::kUnscaledWeights ? size : 32);
    const std::array<std::vector<int64_t>, 3> shapes{
        {{held_}, {held_, rows}, {held_, rows / 128, linear::steps_of(gemm)}}};
    if (scaling != kj::linear::kUnscaledWeights)
      add(kGateUpScale + nth, KJ_F32, shapes[scaling - 1], size / 32, size / 128);
  }

  void add_router() {
    auto& scalars = example_.scalars;
    const int64_t experts = has_[kRoutedExperts];
    add(kRouterLogits, has_[kRouterDtype], {problem_.sizes[kTokens], experts});
    scalars[kTopKCount].integer = top_k_;
    scalars[kScoringCode].integer = has_[kScoring];
    scalars[kFirstExpert].integer = dice_.below(experts - held_ + 1);
    if (dice_.sometimes()) example_.options |= KJ_RENORMALIZE;
    if (dice_.sometimes()) add(kRouterBias, KJ_F32, {experts}, 0, 0.1);
    const int64_t groups = std::gcd(experts, 12);
    if (!dice_.sometimes()) return;
    scalars[kGroups].integer = groups;
    scalars[kTopGroups].integer = std::max(ceil_div(top_k_, experts / groups), groups / 2);
  }

  // Some ids repeat, and some are not held.
  void add_routing() {
    const std::vector shape{problem_.sizes[kTokens], top_k_};
    add(kExpertIds, dice_.sometimes() ? KJ_I32 : KJ_I64, shape, static_cast<double>(held_) / 2,
        static_cast<double>(held_) / 3);
    add(kExpertWeights, KJ_F32, shape, 0.5, 0.2);
    example_.scalars[kFirstExpert].integer = dice_.below(2);
  }

  const Problem& problem_;
  const decltype(Problem::compiled)& has_;
  Dice dice_;
  int64_t held_;
  int64_t top_k_;
  Example example_;
};

class ExpertsHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    if (shape.size() != 5)
      refuse("{} is not tokens x top_k x experts x hidden x inner", format_extents(shape));
    size_t axis = 0;
    for (const char* field : {"tokens", "top_k", "held_experts", "hidden", "inner"})
      set_field(field, shape[axis++], problem);
    set_field("routed_experts", shape[2], problem);
  }

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    return Maker(problem, seed).make();
  }

  [[nodiscard]] Problem stand_in(const Problem& problem) const override {
    Problem small = problem;
    for (const Compiled width : {kHidden, kInner})
      small.compiled[width] = std::min(problem.compiled[width], 256 + problem.compiled[width] % 128);
    small.sizes[kTokens] = std::min<int64_t>(problem.sizes[kTokens], 37);
    small.sizes[kHeldExperts] = std::min<int64_t>(problem.sizes[kHeldExperts], 8);
    return small;
  }

  void reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const override {
    const Problem problem = CheckedCall(op_, call).problem;
    const int64_t hidden = problem.compiled[kHidden];
    const int64_t width = problem.compiled[kInner];
    values[kOut] = values[kResidual];
    values[kOut].resize(values[kX].size());
    for (int64_t token = 0; token < problem.sizes[kTokens]; ++token) {
      for (const auto& [id, weight] : routing_of(call, problem, values, token)) {
        const int64_t expert = id - call.scalars[kFirstExpert].integer;
        if (expert < 0 || expert >= problem.sizes[kHeldExperts]) continue;
        const std::vector<double> both =
            multiply(problem, values, kGateUp, expert, std::span(values[kX]).subspan(token * hidden, hidden));
        std::vector<double> inner(width);
        for (int64_t i = 0; i < width; ++i) {
          const auto [gate, up] =
              call.has(KJ_INTERLEAVED) ? std::pair(2 * i, 2 * i + 1) : std::pair(i, i + width);
          inner[i] =
              linear::gated(problem.compiled[kActivation], &call.scalars[kGateLimit], both[gate], both[up]);
        }
        const std::vector<double> result = multiply(problem, values, kDown, expert, inner);
        for (int64_t i = 0; i < hidden; ++i)
          values[kOut][token * hidden + i] += call.scalars[kRoutedScale].real * weight * result[i];
      }
    }
  }

  // Under even routing, an expert's weights are read unless every token passes it by.
  [[nodiscard]] Work work(const Problem& problem) const override {
    const auto [tokens, top_k, held] = first_sizes<3>(problem);
    const auto experts = static_cast<double>(std::max<int64_t>(problem.compiled[kRoutedExperts], held));
    const double chance = std::min(static_cast<double>(top_k) / experts, 1.0);
    const double weights =
        3.0 * problem.compiled[kHidden] * problem.compiled[kInner] * static_cast<double>(held);
    const double size =
        problem.compiled[kForm] != 0 ? 0.5 : static_cast<double>(dtype_size(problem.compiled[kWeightDtype]));
    return {.bytes = weights * size * (1 - std::pow(1 - chance, tokens)) +
                     2 * static_cast<double>(tokens * problem.compiled[kHidden] * element_size(problem)),
            .flops = 2 * weights * chance * static_cast<double>(tokens)};
  }
};

}  // namespace
}  // namespace kjit::experts

std::unique_ptr<kjit::OpHarness> kjit::experts_harness(const Op& op) {
  return std::make_unique<experts::ExpertsHarness>(op);
}
