// What the backward pass must compute, and calls to try it on.
#include <cmath>
#include <numeric>

#include "harness/registry.h"
#include "harness/row_example.h"
#include "ops/norm_backward/norm_backward.h"
#include "ops/registry.h"

namespace kjit::norm_backward {
namespace {

class BackwardHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    set_rows_and_cols(shape, problem);
  }
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;

 private:
  bool centred_ = &op_ == &layer_norm_backward_op();
};

// The saved statistics need not be x's own for the formulas to hold, so they are drawn near them.
Example BackwardHarness::example(const Problem& problem, uint64_t seed) const {
  const auto& has = problem.compiled;
  Layouts layouts(problem, has[kCols], seed);
  Example example;
  auto& tensors = example.tensors;
  example.scalars[kWeightOffset].real = has[kOffsetWeight];

  const ExampleTensor& grad_out = tensors[kGradOut].emplace(layouts.first(has[kDtype]));
  tensors[kGradX] = layouts.output_over(grad_out, has[kDtype]);
  const double mean = centred_ && layouts.sometimes() ? 20 : 0.25;
  tensors[kX].emplace(layouts.stream(has[kXDtype])).mean = mean;
  tensors[kRstd] = {layouts.per_row().view, 0, false, 1, 0.1};
  if (centred_) tensors[kMean] = {layouts.per_row().view, 0, false, mean, 0.1};
  if (has[kWeightDtype] != kNoDtype) tensors[kWeight].emplace(layouts.per_column(has[kWeightDtype])).mean = 1;
  if (has[kResidual] != 0) {
    const ExampleTensor& passed_on = tensors[kGradResidualOut].emplace(layouts.stream(has[kXDtype]));
    if (layouts.sometimes()) tensors[kGradResidual] = layouts.output_over(passed_on, has[kXDtype]);
  }
  for (const auto& [operand, field] :
       {std::pair(kGradWeight, kGradWeightDtype), {kGradBias, kGradBiasDtype}}) {
    if (has[field] == kNoDtype) continue;
    Tolerance& tolerance = tensors[operand].emplace(layouts.per_column(has[field])).tolerance =
        tolerance_of(has[field]);
    tolerance.absolute *=
        std::sqrt(static_cast<double>(problem.sizes[kRows]));  // as the terms that may cancel grow
  }
  return example;
}

void BackwardHarness::reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const {
  const kj_tensor& view = *call.tensors[kX];
  const auto cols = static_cast<size_t>(view.shape[view.rank - 1]);
  const auto width = static_cast<double>(cols);
  std::vector<double> grad_weight(cols);
  std::vector<double> grad_bias(cols);
  std::vector<double> n(cols);
  std::vector<double> g(cols);

  for (size_t row = 0; row < values[kRstd].size(); ++row) {
    const std::span<const double> x = broadcast_row(call, values, kX, row);
    const std::span<const double> grad_out = broadcast_row(call, values, kGradOut, row);
    const std::span<const double> passed_on = broadcast_row(call, values, kGradResidualOut, row);
    const double mean = centred_ ? std::accumulate(x.begin(), x.end(), 0.0) / width : 0;
    const double rstd = values[kRstd][row];
    for (size_t col = 0; col < cols; ++col) {
      n[col] = (x[col] - mean) * rstd;
      g[col] = grad_out[col] *
               (values[kWeight].empty() ? 1 : call.scalars[kWeightOffset].real + values[kWeight][col]);
      grad_weight[col] += grad_out[col] * n[col];
      grad_bias[col] += grad_out[col];
    }
    const double along_n = std::inner_product(g.begin(), g.end(), n.begin(), 0.0) / width;
    const double mean_g = centred_ ? std::accumulate(g.begin(), g.end(), 0.0) / width : 0;
    for (size_t col = 0; col < cols; ++col) {
      values[kGradX].push_back((g[col] - n[col] * along_n - mean_g) * rstd +
                               (passed_on.empty() ? 0 : passed_on[col]));
    }
  }
  if (call.tensors[kGradResidual] != nullptr) values[kGradResidual] = values[kGradX];
  if (call.tensors[kGradWeight] != nullptr) values[kGradWeight] = grad_weight;
  if (call.tensors[kGradBias] != nullptr) values[kGradBias] = grad_bias;
}

Work BackwardHarness::work(const Problem& problem) const {
  const auto& has = problem.compiled;
  const double elements = static_cast<double>(problem.sizes[kRows]) * has[kCols];
  const int64_t bytes = 2 * dtype_size(has[kDtype]) + (1 + has[kResidual]) * dtype_size(has[kXDtype]);
  return {.bytes = elements * static_cast<double>(bytes), .flops = elements * (centred_ ? 14 : 9)};
}

}  // namespace
}  // namespace kjit::norm_backward

std::unique_ptr<kjit::OpHarness> kjit::norm_backward_harness(const Op& op) {
  return std::make_unique<norm_backward::BackwardHarness>(op);
}
