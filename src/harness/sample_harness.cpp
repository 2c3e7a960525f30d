// The token that sampling must give, found by sorting, and calls to try it on.
#include <numeric>

#include "harness/example_parts.h"
#include "harness/registry.h"
#include "ops/common/fields.h"
#include "ops/sample/schema.h"
#include "sample/args.h"

namespace kjit::sample {
namespace {

class Row {
 public:
  Row(const Call& call, const Values& values, int64_t row)
      : call_(call),
        values_(values),
        row_(row),
        logits_(std::span(values[kLogits])
                    .subspan(row * call.tensors[kLogits]->shape[1], call.tensors[kLogits]->shape[1])) {}

  // With its log-probability.
  [[nodiscard]] std::pair<size_t, double> token() const {
    const auto top = std::ranges::max_element(logits_);
    if (*top == -HUGE_VAL || std::ranges::any_of(logits_, [](double logit) { return std::isnan(logit); }))
      return {0, NAN};
    const size_t token = real(kTemperature) > 0 && std::isfinite(*top) ? draw(*top) : top - logits_.begin();
    double mass = 0;
    for (const double logit : logits_) mass += std::exp(logit - *top);
    return {token, logits_[token] - *top - std::log(mass)};
  }

 private:
  [[nodiscard]] double real(ScalarSlot slot) const {
    return values_[slot].empty() ? call_.scalars[slot].real : values_[slot][row_];
  }
  [[nodiscard]] int64_t integer(ScalarSlot slot) const {
    if (!values_[slot].empty()) return static_cast<int64_t>(values_[slot][row_]);
    return call_.scalars[slot].integer + (slot == kSeeds ? row_ : 0);
  }

  // The least logit that the filters keep.
  [[nodiscard]] double least_kept(double top) const {
    std::vector<double> sorted(logits_.begin(), logits_.end());
    std::ranges::sort(sorted, std::greater());
    if (const int64_t count = integer(kTopK); count > 0 && count < std::ssize(sorted))
      std::erase_if(sorted, [last = sorted[count - 1]](double logit) { return logit < last; });
    const auto weight = [&](double logit) { return std::exp((logit - top) / real(kTemperature)); };
    double left = real(kTopP) * std::transform_reduce(sorted.begin(), sorted.end(), 0.0, std::plus(), weight);
    size_t last = 0;
    while (last + 1 < sorted.size() && ((left -= weight(sorted[last])) > 0 || real(kTopP) >= 1) &&
           weight(sorted[last + 1]) >= real(kMinP))
      ++last;
    return sorted[last];
  }

  [[nodiscard]] size_t draw(double top) const {
    const kj::sample::RandomBits random(integer(kSeeds), integer(kOffsets));
    const double least = least_kept(top);
    std::vector<double> scores(logits_.size(), -HUGE_VAL);
    for (uint32_t token = 0; token < scores.size(); ++token) {
      if (logits_[token] < least) continue;
      scores[token] = (logits_[token] - top) / real(kTemperature) -
                      std::log(-std::log1p(-(random.of(token) + 0.5) * 0x1p-32));
    }
    return std::ranges::max_element(scores) - scores.begin();
  }

  const Call& call_;
  const Values& values_;
  int64_t row_;
  std::span<const double> logits_;
};

class SampleHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    set_rows_and_cols(shape, problem);
  }

  // Seed 0 is top-p for every row. Others give each row its own settings, some of which turn a filter off.
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    const auto [rows, vocabulary] = first_sizes<2>(problem);
    Dice dice(seed);
    Example example;
    ExampleTensor& logits = example.tensors[kLogits].emplace(
        dense_example(problem.compiled[kDtype], std::array{rows, vocabulary}));
    logits.view.strides[0] += dice.below(3);
    logits.deviation = 3;
    example.scalars[kTemperature].real = 1;
    example.scalars[kTopP].real = 0.9;
    example.scalars[kSeeds].integer = dice.below(1000);
    const auto add = [&, rows = rows](size_t operand, kj_dtype dtype, double mean,
                                      double deviation) -> ExampleTensor& {
      ExampleTensor& tensor = example.tensors[operand].emplace(dense_example(dtype, {&rows, 1}));
      tensor.mean = mean;
      tensor.deviation = deviation;
      return tensor;
    };
    const auto integers = [&] { return dice.sometimes() ? KJ_I32 : KJ_I64; };
    add(kOut, integers(), 0, 1).tolerance = {.ulps = 0.01};
    if (seed == 0) return example;
    add(kTemperature, KJ_F32, 1, 0.7);
    add(kTopP, KJ_F32, 0.8, 0.3);
    add(kMinP, KJ_F32, 0, 0.05);
    add(kTopK, integers(), 10, 20);
    for (const size_t operand : {kSeeds, kOffsets}) {
      if (dice.sometimes()) add(operand, integers(), 0, 1e6);
    }
    if (dice.sometimes()) add(kLogProbs, KJ_F32, 0, 1).tolerance = {.ulps = 4, .absolute = 1e-5};
    return example;
  }

  void reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const override {
    for (int64_t row = 0; row < call.tensors[kLogits]->shape[0]; ++row) {
      const auto [token, log_prob] = Row(call, values, row).token();
      values[kOut].push_back(static_cast<double>(token));
      values[kLogProbs].push_back(log_prob);
    }
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const auto elements = static_cast<double>(problem.sizes[kRows] * problem.sizes[kVocabulary]);
    return {.bytes = elements * static_cast<double>(dtype_size(problem.compiled[kDtype])),
            .flops = 4 * elements};
  }
};

}  // namespace
}  // namespace kjit::sample

std::unique_ptr<kjit::OpHarness> kjit::sample_harness(const Op& op) {
  return std::make_unique<sample::SampleHarness>(op);
}
