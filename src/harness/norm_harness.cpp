// What the norms must compute, and calls to try them on.
#include <cmath>
#include <numeric>

#include "core/tensor.h"
#include "harness/epilogue_harness.h"
#include "harness/quantization_harness.h"
#include "harness/registry.h"
#include "ops/norm/norm.h"
#include "ops/registry.h"

namespace kjit::norm {
namespace {

double silu(double x) { return activated(KJ_ACTIVATION_SILU, x); }

class NormHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    set_rows_and_cols(shape, problem);
  }
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;

 private:
  bool centred_ = &op_ == &layer_norm_op();
};

Example NormHarness::example(const Problem& problem, uint64_t seed) const {
  const auto& has = problem.compiled;
  Layouts layouts(problem, has[kCols], seed);
  Example example;
  auto& tensors = example.tensors;
  example.scalars[kEps].real = layouts.sometimes() ? 1e-2 : KJ_DEFAULT_EPS;
  example.scalars[kWeightOffset].real = has[kOffsetWeight];
  if (has[kGating] == kGateBefore) example.options |= KJ_GATE_BEFORE_NORM;

  ExampleTensor& x = tensors[kX].emplace(layouts.first(has[kDtype]));
  x.mean = layouts.sometimes() ? 20 : 0.25;
  tensors[kOut] = layouts.output_over(x, has[kOutDtype]);
  if (has[kResidualDtype] != kNoDtype) {
    const ExampleTensor& residual = tensors[kResidual].emplace(layouts.stream(has[kResidualDtype]));
    if (!(layouts.sometimes() && layouts.sometimes())) {
      tensors[kResidualOut] = layouts.output_over(residual, has[kResidualDtype]);
    }
  }
  if (has[kGating] != kUngated) tensors[kGate] = layouts.stream(has[kDtype]);
  for (const auto& [operand, field] : {std::pair(kWeight, kWeightDtype),
                                       {kBias, kBiasDtype},
                                       {kScale, kScaleDtype},
                                       {kShift, kShiftDtype}}) {
    if (has[field] == kNoDtype) continue;
    const bool by_row = operand >= kScale || has[kPerHeadWeights] != 0;
    ExampleTensor& tensor =
        tensors[operand].emplace(by_row ? layouts.broadcast(has[field]) : layouts.per_column(has[field]));
    tensor.mean = operand == kWeight ? 1 - has[kOffsetWeight] : 0;
    tensor.deviation = 0.5;
  }
  if (layouts.sometimes()) tensors[kRstd] = layouts.per_row();
  if (centred_ && layouts.sometimes()) tensors[kMean] = layouts.per_row();
  add_quantization(has[kQuantization], kQuantizationSlots, layouts, example);
  attach_epilogue(has[kEpilogue], kEpilogueSlots, kOut, seed, example);

  // Where f32 and fp64 fall on two sides of a tie, the early rounding differs by a whole step.
  if (has[kRoundBeforeWeight] != 0 && has[kDtype] != KJ_F32) {
    for (const Tensor output : {kOut, kDynamicScales}) {
      if (std::optional<ExampleTensor>& tensor = tensors[output]) {
        tensor->tolerance.allow_near_ties(has[kDtype]);
      }
    }
  }
  return example;
}

void NormHarness::reference(const Call& call, Values& values, const RunOnDevice& run) const {
  const kj_tensor& x = *call.tensors[kX];
  const auto cols = static_cast<size_t>(x.shape[x.rank - 1]);
  const bool early_gate = call.has(KJ_GATE_BEFORE_NORM);
  std::vector<double> y(cols);

  for (size_t row = 0; row < values[kX].size() / cols; ++row) {
    std::array<std::span<const double>, kTensors> in;
    for (const Tensor operand : {kX, kResidual, kGate, kWeight, kBias, kScale, kShift}) {
      in[operand] = broadcast_row(call, values, operand, row);
    }
    const auto at = [&](Tensor operand, size_t col, double otherwise) {
      return in[operand].empty() ? otherwise : in[operand][col];
    };

    for (size_t col = 0; col < cols; ++col) {
      // The sum is an f32 one by contract.
      y[col] = rounded(KJ_F32, in[kX][col] + at(kResidual, col, 0));
      if (call.has(KJ_ROUND_SUM)) y[col] = rounded(call.tensors[kResidual]->dtype, y[col]);
      if (call.tensors[kResidualOut] != nullptr) values[kResidualOut].push_back(y[col]);
      if (early_gate) y[col] *= silu(in[kGate][col]);
    }
    const double mean = centred_ ? std::accumulate(y.begin(), y.end(), 0.0) / static_cast<double>(cols) : 0.0;
    double squares = 0;
    for (const double value : y) squares += (value - mean) * (value - mean);
    const double rstd = 1 / std::sqrt(squares / static_cast<double>(cols) + call.scalars[kEps].real);
    if (call.tensors[kMean] != nullptr) values[kMean].push_back(mean);
    if (call.tensors[kRstd] != nullptr) values[kRstd].push_back(rstd);

    for (size_t col = 0; col < cols; ++col) {
      double value = (y[col] - mean) * rstd;
      if (call.has(KJ_ROUND_BEFORE_WEIGHT)) value = rounded(x.dtype, value);
      value = value * (call.scalars[kWeightOffset].real + at(kWeight, col, 1)) + at(kBias, col, 0);
      if (!in[kGate].empty() && !early_gate) value *= silu(in[kGate][col]);
      y[col] = value * (1 + at(kScale, col, 0)) + at(kShift, col, 0);
    }
    values[kOut].insert(values[kOut].end(), y.begin(), y.end());
  }
  apply_epilogue(call, kEpilogueSlots, kOut, values, run);
  apply_quantization(call, kQuantizationSlots, values);
}

Work NormHarness::work(const Problem& problem) const {
  const auto size = [&](int field) { return static_cast<double>(dtype_size(problem.compiled[field])); };
  const auto rows = static_cast<double>(problem.sizes[kRows]);
  const double streamed = size(kDtype) * (problem.compiled[kGating] == kUngated ? 1 : 2) + size(kOutDtype) +
                          2 * size(kResidualDtype) + size(kScaleDtype) + size(kShiftDtype);
  return {.bytes = (rows * streamed + size(kWeightDtype) + size(kBiasDtype)) * problem.compiled[kCols],
          .flops = rows * problem.compiled[kCols] * (centred_ ? 8 : 4)};
}

}  // namespace
}  // namespace kjit::norm

std::unique_ptr<kjit::OpHarness> kjit::norm_harness(const Op& op) {
  return std::make_unique<norm::NormHarness>(op);
}
