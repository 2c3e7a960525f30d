// What the norms must compute, and calls to try them on.
#include <cmath>
#include <numeric>

#include "core/dtype.h"
#include "core/tensor.h"
#include "ops/norm/norm.h"
#include "ops/rows/row_example.h"

namespace kjit {

using namespace norm;

Example NormOp::example(const Problem& problem, uint64_t seed) const {
  // The absolute terms cover results that cancel: a bias against the product, or a mean near zero.
  constexpr Tolerance kSixteenBits{.ulps = 1, .absolute = 1e-5};
  constexpr Tolerance kThirtyTwoBits{.relative_l2 = 2e-6, .absolute = 2e-7};

  std::mt19937_64 generator(seed);
  std::mt19937_64* random = seed == 0 ? nullptr : &generator;
  const auto sometimes = [&] { return random != nullptr && generator() % 2 == 0; };
  const auto dtype = static_cast<kj_dtype>(problem.compiled[kDtype]);
  const RowLayoutWanted layout{dtype, problem.sizes[kRows], problem.compiled[kCols],
                               problem.compiled[kOuterDims], problem.compiled[kAlign]};
  Example example;
  example.scalars[kEps] = sometimes() ? 1e-2 : KJ_DEFAULT_EPS;

  ExampleTensor& x = example.tensors[kX].emplace(rows_example(layout, random));
  x.mean = sometimes() ? 20 : 0.25;
  const bool in_place = sometimes();
  ExampleTensor& out = example.tensors[kOut].emplace(in_place ? x : rows_example(layout, random));
  out.in_place = in_place;
  out.tolerance = dtype == KJ_F32 ? kThirtyTwoBits : kSixteenBits;

  for (const auto& [operand, field] : {std::pair(kWeight, kWeightDtype), std::pair(kBias, kBiasDtype)}) {
    const auto own_dtype = static_cast<kj_dtype>(problem.compiled[field]);
    if (own_dtype == kNoDtype) continue;
    ExampleTensor& tensor = example.tensors[operand].emplace(dense_example(own_dtype, {&layout.cols, 1}));
    tensor.mean = operand == kWeight ? 1 : 0;
    tensor.deviation = 0.5;
    if (sometimes()) tensor.misalignment = std::max(layout.align, dtype_size(own_dtype));
  }
  for (const Tensor operand : {kRstd, kMean}) {
    if (operand >= operands().size() || !sometimes()) continue;
    example.tensors[operand]
        .emplace(dense_example(KJ_F32, shape_of(x.view).first(x.view.rank - 1)))
        .tolerance = kThirtyTwoBits;
  }
  return example;
}

void NormOp::reference(const Call& call, Values& values) const {
  const kj_tensor& view = *call.tensors[kX];
  const auto cols = static_cast<size_t>(view.shape[view.rank - 1]);
  const std::vector<double>& weight = values[kWeight];
  const std::vector<double>& bias = values[kBias];
  values[kOut].reserve(values[kX].size());

  for (std::span<const double> rest = values[kX]; !rest.empty(); rest = rest.subspan(cols)) {
    const std::span<const double> row = rest.first(cols);
    const double mean =
        centred_ ? std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(cols) : 0.0;
    double squares = 0;
    for (const double x : row) squares += (x - mean) * (x - mean);
    const double rstd = 1 / std::sqrt(squares / static_cast<double>(cols) + call.scalars[kEps]);
    for (size_t col = 0; col < cols; ++col) {
      values[kOut].push_back((row[col] - mean) * rstd * (weight.empty() ? 1 : weight[col]) +
                             (bias.empty() ? 0 : bias[col]));
    }
    if (call.tensors[kMean] != nullptr) values[kMean].push_back(mean);
    if (call.tensors[kRstd] != nullptr) values[kRstd].push_back(rstd);
  }
}

Work NormOp::work(const Problem& problem) const {
  const auto bytes = [&](Compiled field) {
    return static_cast<double>(dtype_size(static_cast<kj_dtype>(problem.compiled[field])) *
                               problem.compiled[kCols]);
  };
  const auto rows = static_cast<double>(problem.sizes[kRows]);
  return {.bytes = 2 * rows * bytes(kDtype) + bytes(kWeightDtype) + bytes(kBiasDtype),
          .flops = rows * static_cast<double>(problem.compiled[kCols]) * (centred_ ? 8 : 4)};
}

}  // namespace kjit
