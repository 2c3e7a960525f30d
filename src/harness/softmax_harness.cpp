// What softmax must compute, and calls to try it on.
#include <algorithm>
#include <cmath>

#include "harness/registry.h"
#include "harness/row_example.h"
#include "ops/softmax/softmax.h"

namespace kjit::softmax {
namespace {

class SoftmaxHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    set_rows_and_cols(shape, problem);
  }
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;
};

Example SoftmaxHarness::example(const Problem& problem, uint64_t seed) const {
  const auto& has = problem.compiled;
  Layouts layouts(problem, problem.sizes[kWidth], seed);
  Example example;
  example.scalars[kScale].real = layouts.sometimes() ? -0.375 : 1;

  ExampleTensor& x = example.tensors[kX].emplace(layouts.first(has[kDtype]));
  x.deviation = 3;
  Tolerance& tolerance = example.tensors[kOut].emplace(layouts.output_over(x, has[kDtype])).tolerance;
  if (has[kLog] == 0) tolerance.absolute = 1e-30;  // nothing cancels, and small probabilities count
  if (has[kMaskDtype] != kNoDtype) example.tensors[kMask] = layouts.broadcast(has[kMaskDtype]);
  return example;
}

void SoftmaxHarness::reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const {
  const kj_tensor& view = *call.tensors[kX];
  const auto cols = static_cast<size_t>(view.shape[view.rank - 1]);
  std::vector<double> logits(cols);
  for (size_t row = 0; row < values[kX].size() / cols; ++row) {
    const std::span<const double> x = broadcast_row(call, values, kX, row);
    const std::span<const double> mask = broadcast_row(call, values, kMask, row);
    for (size_t col = 0; col < cols; ++col) {
      logits[col] = x[col] * call.scalars[kScale].real + (mask.empty() ? 0 : mask[col]);
    }
    const double max = *std::max_element(logits.begin(), logits.end());
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit - max);
    for (const double logit : logits) {
      values[kOut].push_back(call.has(KJ_LOG_SOFTMAX) ? logit - max - std::log(sum)
                                                      : std::exp(logit - max) / sum);
    }
  }
}

Work SoftmaxHarness::work(const Problem& problem) const {
  const double elements =
      static_cast<double>(problem.sizes[kRows]) * static_cast<double>(problem.sizes[kWidth]);
  const int64_t bytes = 2 * dtype_size(problem.compiled[kDtype]) + dtype_size(problem.compiled[kMaskDtype]);
  return {.bytes = elements * static_cast<double>(bytes), .flops = elements * 5};
}

}  // namespace
}  // namespace kjit::softmax

std::unique_ptr<kjit::OpHarness> kjit::softmax_harness(const Op& op) {
  return std::make_unique<softmax::SoftmaxHarness>(op);
}
