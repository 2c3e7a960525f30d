// Calls to try a linear layer on. The weights' scale keeps the outputs near 1.
#include <bit>

#include "harness/epilogue_harness.h"
#include "harness/linear_harness.h"
#include "harness/quantization_harness.h"
#include "harness/registry.h"
#include "ops/linear/weights_op.h"

namespace kjit::linear {
namespace {

// Of an fp8 operand, before its scale.
constexpr double kFp8Deviation = 32;

// Only a product of the operands as they are given is exact, up to the tensor cores' truncated sums.
// Dequantizing and normalizing each round an operand once more, and fp8 tensor cores keep fewer bits.
Tolerance contract_of(const Problem& problem) {
  const auto& has = problem.compiled;
  const kj_dtype out = has[kOutDtype];
  const bool exact = has[kWeightDtype] == has[kDtype] && !kE4m3.has(has[kDtype]) && !has_norm(problem) &&
                     !has_dynamic_scales(problem);
  const double bound = has[kDtype] == KJ_F32   ? (has[kTf32] != 0 ? 1.5e-3 : 2e-5)
                       : exact                 ? 2e-5 * std::max(has[kInFeatures] / 4096.0, 1.0)
                       : has[kDtype] == KJ_F16 ? 1.5e-3
                                               : 1e-2;
  const double unit = is_quantized(out) ? largest_value(out) / 2 : 1;
  // A gate multiplies one error by the other's value, and the largest error is several deviations.
  return {.ulps = 0.51, .absolute = (has[kGated] != 0 ? 12 : 4) * bound * unit};
}

class Maker {
 public:
  Maker(const Problem& problem, uint64_t seed)
      : problem_(problem), has_(problem.compiled), dice_(seed), seed_(seed) {
    const int64_t tokens = problem.sizes[kTokens];
    outer_ = tokens % 3 == 0 && dice_.sometimes() ? std::vector<int64_t>{3, tokens / 3} : std::vector{tokens};
  }

  Example make() {
    add_x();
    if (is_prepared(problem_)) {
      add_prepared();
    } else {
      add_weight();
    }
    if (has_norm(problem_)) add_norm();
    add_output();
    return example_;
  }

 private:
  ExampleTensor& add(size_t operand, const ExampleTensor& tensor) {
    return example_.tensors[operand].emplace(tensor);
  }

  // With gaps between its rows that keep them aligned.
  ExampleTensor rows(kj_dtype dtype, std::vector<int64_t> shape, int64_t features, bool aligned) {
    shape.push_back(features + 16 * dice_.below(3));
    ExampleTensor tensor = dense_example(dtype, shape);
    tensor.view.shape[shape.size() - 1] = features;
    tensor.misalignment = aligned ? 0 : dtype_size(dtype);
    return tensor;
  }

  // Sometimes with the last axis as the slowest, as fp8 GEMMs often have them.
  ExampleTensor scales(std::vector<int64_t> shape, int64_t last, double mean) {
    shape.push_back(last);
    ExampleTensor tensor = dense_example(KJ_F32, shape);
    if (kj_tensor& view = tensor.view; last > 1 && dice_.sometimes()) {
      for (int axis = 0; axis + 1 < view.rank; ++axis) view.strides[axis] /= last;
      view.strides[view.rank - 1] = element_count(view) / last;
    }
    tensor.mean = mean;
    tensor.deviation = mean / 4;
    return tensor;
  }

  [[nodiscard]] double weight_deviation() const {
    return 1 / std::sqrt(static_cast<double>(has_[kInFeatures]));
  }

  void add_x() {
    const bool aligned = has_[kAligned] != 0 ||
                         (has_[kBatchInvariant] != 0 && may_be_aligned(problem_) && is_prepared(problem_));
    ExampleTensor& x = add(kX, rows(has_[kDtype], outer_, has_[kInFeatures], aligned));
    if (has_[kXScaling] == device::kUnscaledX) return;
    x.deviation = kFp8Deviation;
    const bool by_group = has_[kXScaling] == device::kGroupScales;
    add(kXScale, scales(by_group || !dice_.sometimes() ? outer_ : std::vector<int64_t>{},
                        by_group ? steps_of(problem_) : 1, 1 / kFp8Deviation));
  }

  void add_weight() {
    const int64_t count = weight_rows_of(problem_);
    ExampleTensor& weight =
        add(kWeight, rows(has_[kWeightDtype], {count}, has_[kInFeatures], has_[kAligned] != 0));
    const int32_t scaling = has_[kWeightScaling];
    weight.deviation = scaling == device::kUnscaledWeights ? weight_deviation() : kFp8Deviation;
    const double scale = weight_deviation() / kFp8Deviation;
    if (scaling == device::kTensorScale) add(kWeightScale, scales({}, 1, scale));
    if (scaling == device::kChannelScales) add(kWeightScale, scales({count}, 1, scale));
    if (scaling == device::kBlockScales)
      add(kWeightScale, scales({ceil_div(count, kStepK)}, steps_of(problem_), scale));
  }

  void add_prepared() {
    const device::PreparedRow row{has_[kForm], has_[kInFeatures]};
    example_.scalars[kFormCode].integer = row.form;
    example_.scalars[kPreparedFeatures].integer = row.in_features;
    add(kWeight, example_prepared(row, weight_rows_of(problem_)));
  }

  void add_norm() {
    const int64_t features = has_[kInFeatures];
    const double offset = dice_.sometimes() ? 1 : 0;
    example_.scalars[kNormWeightOffset].real = offset;
    example_.scalars[kNormEps].real = dice_.sometimes() ? 0.25 : KJ_DEFAULT_EPS;
    ExampleTensor& weight = add(kNormWeight, dense_example(has_[kNormDtype], {&features, 1}));
    weight.mean = 1 - offset;
    weight.deviation = 0.25;
    const kj_dtype dtype = has_[kNormResidualDtype];
    if (dtype == kNoDtype) return;
    add(kNormResidual, rows(dtype, outer_, features, true));
    if (dice_.below(4) != 3)
      add(kNormResidualOut, rows(dtype, outer_, features, true)).tolerance = tolerance_of(dtype);
  }

  void add_output() {
    auto& scalars = example_.scalars;
    scalars[kActivationCode].integer = has_[kActivation];
    scalars[kGateAlpha].real = has_[kGateTerms] != 0 ? 1.702 : 1;
    scalars[kGateLimit].real = has_[kGateTerms] != 0 && !dice_.sometimes() ? 1.25 : 0;
    scalars[kUpOffset].real = has_[kGateTerms];
    const int64_t features = has_[kOutFeatures];
    const bool aligned = has_[kAlignedOut] != 0;
    if (has_[kBiasDtype] != kNoDtype)
      add(kBias, dense_example(has_[kBiasDtype], std::array{weight_rows_of(problem_)})).deviation = 0.3;
    if (has_[kResidualDtype] != kNoDtype)
      add(kResidual, rows(has_[kResidualDtype], outer_, features, aligned));

    const bool in_place = has_[kResidualDtype] == has_[kOutDtype] && dice_.sometimes();
    ExampleTensor& out = add(kOut, in_place ? example_.tensors[kResidual].value()
                                            : rows(has_[kOutDtype], outer_, features, aligned));
    out.in_place = in_place;
    out.tolerance = contract_of(problem_);
    const int64_t group = scalars[kGroupSize].integer = group_size_of(has_[kQuantization]);
    if (has_[kQuantization] == kStatic) add(kStaticScale, example_static_scale(has_[kOutDtype]));
    if (has_dynamic_scales(problem_)) {
      const double largest = largest_value(has_[kOutDtype]);
      add(kDynamicScales, scales(outer_, group == 0 ? 1 : features / group, 1)).tolerance = {
          .ulps = 4, .absolute = 2 * out.tolerance.absolute / largest / largest};
    }
    attach_epilogue(has_[kEpilogue], kEpilogueSlots, kOut, seed_, example_);
  }

  const Problem& problem_;
  const decltype(Problem::compiled)& has_;
  Dice dice_;
  uint64_t seed_;
  std::vector<int64_t> outer_;  // the axes of the tokens
  Example example_;
};

}  // namespace

ExampleTensor example_prepared(const device::PreparedRow& row, int64_t rows) {
  ExampleTensor weight{weights::prepared_view(nullptr, row.form, rows, row.in_features)};
  weight.value_of = [row, deviation = 1 / std::sqrt(row.in_features)](int64_t position, double) {
    const int64_t byte = position % row.bytes();
    if (byte < row.code_bytes()) return scrambled(position) & 0xFF;
    if (row.form == device::kMxfp4) return 127 + std::ilogb(deviation / 3) + scrambled(position) % 2;
    const uint32_t bits = scrambled(position / 4);
    const auto scale = static_cast<float>(deviation * (1 + bits % 256 / 256.0) / 10);
    return ((std::bit_cast<uint32_t>(scale) & ~0xFU) | bits >> 28) >> byte % 4 * 8 & 0xFF;
  };
  return weight;
}

void LinearHarness::apply_shape(std::span<const int64_t> shape, Problem& problem) const {
  if (shape.size() != 3) refuse("{} is not tokens x in_features x out_features", format_extents(shape));
  set_field("tokens", shape[0], problem);
  set_field("in_features", shape[1], problem);
  set_field("out_features", shape[2], problem);
}

Example LinearHarness::example(const Problem& problem, uint64_t seed) const {
  return Maker(problem, seed).make();
}

// The same remainders give the same edges.
Problem LinearHarness::stand_in(const Problem& problem) const {
  Problem small = problem;
  small.compiled[kInFeatures] =
      std::min(problem.compiled[kInFeatures], 1024 + problem.compiled[kInFeatures] % 128);
  small.compiled[kOutFeatures] =
      std::min(problem.compiled[kOutFeatures], 256 + problem.compiled[kOutFeatures] % 128);
  small.sizes[kTokens] = std::min<int64_t>(problem.sizes[kTokens], 67);
  return small;
}

Work LinearHarness::work(const Problem& problem) const {
  const auto& has = problem.compiled;
  const auto size = [&](int field) { return static_cast<double>(dtype_size(has[field])); };
  const auto tokens = static_cast<double>(problem.sizes[kTokens]);
  const auto rows = static_cast<double>(weight_rows_of(problem));
  const double row_bytes = is_prepared(problem) ? device::PreparedRow{has[kForm], has[kInFeatures]}.bytes()
                                                : has[kInFeatures] * size(kWeightDtype);
  const double token_bytes = has[kInFeatures] * (size(kDtype) + 2 * size(kNormResidualDtype)) +
                             has[kOutFeatures] * (size(kOutDtype) + size(kResidualDtype));
  return {.bytes = rows * row_bytes + tokens * token_bytes, .flops = 2 * tokens * rows * has[kInFeatures]};
}

}  // namespace kjit::linear

std::unique_ptr<kjit::OpHarness> kjit::linear_harness(const Op& op) {
  return std::make_unique<linear::LinearHarness>(op);
}
