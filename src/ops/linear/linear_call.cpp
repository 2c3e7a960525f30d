// From a call to a problem and to the kernels' arguments.
#include "ops/linear/linear.h"

namespace kjit::linear {
namespace {

class CallReader {
 public:
  explicit CallReader(CheckedCall& checked)
      : checked_(checked),
        call_(checked.call),
        has_(checked.problem.compiled),
        x_(*call_.tensors[kX]),
        args_(checked.start_notes<device::GemmArgs>() = {}) {}

  void read() {
    read_sizes();
    for (const auto& [field, operand] : {std::pair(kDtype, kX),
                                         {kWeightDtype, kWeight},
                                         {kOutDtype, kOut},
                                         {kBiasDtype, kBias},
                                         {kResidualDtype, kResidual},
                                         {kNormDtype, kNormWeight},
                                         {kNormResidualDtype, kNormResidual}})
      has_[field] = dtype_of(call_, operand);
    if (x_.dtype != KJ_F32) has_[kTf32] = 0;
    settle_fnuz_224(checked_.problem, kOutDtype, kFnuz224);
    args_.x = rows_like_x(kX, has_[kInFeatures]);
    args_.weight = rows_of(kWeight);
    read_weight_scale();
    read_x_scale();
    read_norm();
    read_activation();
    read_output();
    require_consistent(checked_.problem);
    read_alignment();
  }

 private:
  [[nodiscard]] std::string_view name_of(size_t operand) const { return checked_.operands[operand].name; }

  void read_sizes() {
    const kj_tensor& weight = *call_.tensors[kWeight];
    has_[kForm] = static_cast<int32_t>(call_.scalars[kFormCode].integer);
    const bool prepared = is_prepared(checked_.problem);
    const int64_t halves = halves_of(checked_.problem);
    if (weight.dtype == KJ_U8 && !prepared) refuse("weight: 4-bit weights must be prepared first");
    const int64_t features = prepared ? call_.scalars[kPreparedFeatures].integer : weight.shape[1];
    if (weight.rank != 2 || std::min(weight.shape[0], features) < 1 ||
        std::max(weight.shape[0] / halves, features) > kMaxFeatures) {
      refuse("weight: shape {} is not [out_features, in_features], with 1 to 2^20 of each",
             shape_text(weight));
    }
    if (weight.shape[0] % halves != 0)
      refuse("gated: the weight's {} rows are not pairs of a gate and an up", weight.shape[0]);
    if (x_.rank == 0 || x_.shape[x_.rank - 1] != features) {
      refuse("x: shape {} does not end in the weight's {} input features; the weight is [{}, {}]",
             shape_text(x_), features, weight.shape[0], features);
    }
    const int64_t tokens = element_count(x_) / features;
    if (tokens > std::min(kMaxTokens, kMaxOutputs / (weight.shape[0] / halves))) {
      refuse("x: {} tokens by the weight's {} rows are past the limit of 2^24 tokens and 2^34 outputs",
             tokens, weight.shape[0]);
    }
    has_[kInFeatures] = static_cast<int32_t>(features);
    has_[kOutFeatures] = static_cast<int32_t>(weight.shape[0] / halves);
    checked_.problem.sizes[kTokens] = std::max<int64_t>(tokens, 1);
    args_.tokens = tokens;
  }

  // Of the first `axes`, which must merge into one. It is `otherwise` if they have one position.
  [[nodiscard]] int64_t merged_stride(size_t operand, int axes, int64_t otherwise) const {
    const kj_tensor& tensor = *call_.tensors[operand];
    int64_t stride = otherwise;
    int64_t merged = 1;
    for (int axis = axes - 1; axis >= 0 && !checked_.facts[operand].empty; --axis) {
      if (tensor.shape[axis] == 1) continue;
      if (merged == 1) stride = tensor.strides[axis];
      if (tensor.strides[axis] != static_cast<__int128_t>(stride) * merged) {
        refuse("{}: with shape {} and strides {}, its tokens are not one stride apart; make it contiguous",
               name_of(operand), shape_text(tensor), format_extents(strides_of(tensor)));
      }
      merged *= tensor.shape[axis];
    }
    return stride;
  }

  [[nodiscard]] device::Rows rows_of(size_t operand) const {
    const kj_tensor& tensor = *call_.tensors[operand];
    const int last = tensor.rank - 1;
    if (checked_.facts[operand].dense) return {tensor.data, tensor.shape[last]};
    if (tensor.strides[last] != 1 && tensor.shape[last] != 1 && !checked_.facts[operand].empty) {
      refuse(
          "{}: the last axis has stride {} (shape {}, strides {}), and only 1 is allowed; make it contiguous",
          name_of(operand), tensor.strides[last], shape_text(tensor), format_extents(strides_of(tensor)));
    }
    return {tensor.data, merged_stride(operand, last, tensor.shape[last])};
  }

  // Of an optional tensor with x's tokens.
  [[nodiscard]] device::Rows rows_like_x(size_t operand, int64_t features) const {
    if (call_.tensors[operand] == nullptr) return {};
    std::array shape = std::to_array(x_.shape);
    shape[x_.rank - 1] = features;
    require_shape(checked_, operand, operand == kOut || operand == kResidual ? "[..., out_features]" : "x's",
                  std::span(shape).first(x_.rank));
    return rows_of(operand);
  }

  // With x's tokens, and then a last axis of `groups`, which may be left out if that is 1.
  [[nodiscard]] bool has_one_for_each_token(const kj_tensor& scales, int64_t groups) const {
    const int outer = x_.rank - 1;
    return (scales.rank == x_.rank ? scales.shape[outer] == groups : scales.rank == outer && groups == 1) &&
           std::equal(x_.shape, x_.shape + outer, scales.shape);
  }

  [[nodiscard]] device::Scales token_scales(size_t operand) const {
    const kj_tensor& scales = *call_.tensors[operand];
    return {static_cast<const float*>(scales.data), merged_stride(operand, x_.rank - 1, 0),
            scales.rank == x_.rank ? scales.strides[x_.rank - 1] : 0};
  }

  void read_weight_scale() {
    const kj_tensor* scales = call_.tensors[kWeightScale];
    if (scales == nullptr) return;
    const int64_t rows = weight_rows_of(checked_.problem);
    const std::array blocks{ceil_div(rows, kStepK), steps_of(checked_.problem)};
    args_.weight_scales.data = static_cast<const float*>(scales->data);
    if (element_count(*scales) == 1) {
      has_[kWeightScaling] = device::kTensorScale;
    } else if (element_count(*scales) == rows && scales->shape[0] == rows) {
      has_[kWeightScaling] = device::kChannelScales;
      require_dense(checked_, kWeightScale);
    } else if (std::ranges::equal(shape_of(*scales), blocks)) {
      has_[kWeightScaling] = device::kBlockScales;
      args_.weight_scales = {args_.weight_scales.data, scales->strides[0], scales->strides[1]};
    } else {
      refuse("weight_scale: shape {} is not one element, [{}] for the rows, or {} for blocks of 128 x 128",
             shape_text(*scales), rows, format_extents(blocks));
    }
  }

  void read_x_scale() {
    const kj_tensor* scales = call_.tensors[kXScale];
    if (scales == nullptr) return;
    has_[kXScaling] = device::kTokenScales;
    if (element_count(*scales) == 1) {
      args_.x_scales.data = static_cast<const float*>(scales->data);
      return;
    }
    if (!has_one_for_each_token(*scales, 1)) has_[kXScaling] = device::kGroupScales;
    if (has_[kXScaling] == device::kGroupScales &&
        !has_one_for_each_token(*scales, steps_of(checked_.problem))) {
      refuse(
          "x_scale: shape {} is not one element, or x's shape {} with a last axis of 1, or of {} for groups "
          "of 128",
          shape_text(*scales), shape_text(x_), steps_of(checked_.problem));
    }
    args_.x_scales = token_scales(kXScale);
  }

  void read_norm() {
    const double eps = call_.scalars[kNormEps].real;
    const double offset = call_.scalars[kNormWeightOffset].real;
    if (call_.tensors[kNormResidualOut] != nullptr && call_.tensors[kNormResidual] == nullptr)
      refuse("norm_residual_out: there is no norm_residual to add");
    if (call_.tensors[kNormWeight] == nullptr) {
      if (offset != 0) refuse("norm_weight_offset: there is no norm_weight");
      return;
    }
    require_eps(eps, "norm_eps");
    require_finite("norm_weight_offset", offset);
    require_shape(checked_, kNormWeight, "[in_features]", shape_of(x_).last(1));
    require_dense(checked_, kNormWeight);
    require_dtype_of(checked_, kNormResidualOut, kNormResidual);
    args_.norm = {.weight = data_of(call_, kNormWeight),
                  .residual = rows_like_x(kNormResidual, has_[kInFeatures]),
                  .residual_out = rows_like_x(kNormResidualOut, has_[kInFeatures]),
                  .eps = static_cast<float>(eps),
                  .weight_offset = static_cast<float>(offset)};
  }

  void read_activation() {
    has_[kActivation] = checked_activation(call_.scalars[kActivationCode].integer);
    const std::optional<device::GateTerms> terms = gate_terms_of(&call_.scalars[kGateLimit]);
    has_[kGateTerms] = static_cast<int32_t>(terms.has_value());
    args_.gate = terms.value_or(device::GateTerms{});
  }

  void read_output() {
    args_.out = rows_like_x(kOut, has_[kOutFeatures]);
    args_.residual = rows_like_x(kResidual, has_[kOutFeatures]);
    require_shape(checked_, kBias, "one for each row of the weight",
                  shape_of(*call_.tensors[kWeight]).first(1));
    require_dense(checked_, kBias);
    args_.bias = data_of(call_, kBias);
    if (mentions_epilogue(checked_, kEpilogueSlots))
      has_[kEpilogue] =
          bind_epilogue(call_, kEpilogueSlots, *call_.tensors[kOut], OutputAxes::rows, args_.user);

    has_[kQuantization] = quantization_of(call_, kQuantizationSlots);
    args_.static_scale = static_cast<const float*>(data_of(call_, kStaticScale));
    if (const kj_tensor* scale = call_.tensors[kStaticScale]; scale != nullptr && element_count(*scale) != 1)
      refuse("static_scale: shape {} is not one element", shape_text(*scale));
    if (const kj_tensor* scales = call_.tensors[kDynamicScales]) {
      if (!has_one_for_each_token(*scales, scales->rank == x_.rank ? shape_of(*scales).back() : 1)) {
        refuse("dynamic_scales: shape {} does not start with x's tokens, {}", shape_text(*scales),
               format_extents(shape_of(x_).first(x_.rank - 1)));
      }
      args_.dynamic_scales = token_scales(kDynamicScales);
    }
  }

  // Whether each row starts on 16 bytes, or on `elements` of its own if those are fewer.
  [[nodiscard]] bool starts_aligned(size_t operand, int64_t stride, int64_t elements = kWidestAccess) const {
    const kj_tensor* tensor = call_.tensors[operand];
    if (tensor == nullptr) return true;
    const int64_t size = dtype_size(tensor->dtype);
    return ((address_of(*tensor) | stride * size) & (std::min(kWidestAccess, elements * size) - 1)) == 0;
  }

  [[nodiscard]] bool suits_tma(size_t operand, int64_t stride) const {
    constexpr uintptr_t kMostBytes = uintptr_t{1} << 39;
    const Footprint& bytes = checked_.facts[operand].bytes;
    return starts_aligned(operand, stride) && stride > 0 && bytes.end - bytes.begin < kMostBytes;
  }

  void read_alignment() {
    const bool weights = may_be_aligned(checked_.problem) && suits_tma(kWeight, args_.weight.stride) &&
                         starts_aligned(kNormWeight, 0);
    const bool tokens = suits_tma(kX, args_.x.stride) &&
                        starts_aligned(kNormResidual, args_.norm.residual.stride) &&
                        starts_aligned(kNormResidualOut, args_.norm.residual_out.stride);
    if (weights && !tokens && has_[kBatchInvariant] != 0 && args_.tokens != 0) {
      refuse(
          "batch_invariant: the rows of x and of the norm's residuals must start on 16 bytes and ascend, or "
          "they "
          "would take another kernel");
    }
    has_[kAligned] = static_cast<int32_t>(weights && tokens);
    has_[kAlignedOut] = static_cast<int32_t>(
        has_[kOutFeatures] % 8 == 0 &&
        (dtype_size(has_[kOutDtype]) == 2 ? suits_tma(kOut, args_.out.stride)
                                          : starts_aligned(kOut, args_.out.stride, 8)) &&
        starts_aligned(kResidual, args_.residual.stride) && starts_aligned(kBias, 0) &&
        (has_[kWeightScaling] != device::kChannelScales || starts_aligned(kWeightScale, 0)));
  }

  CheckedCall& checked_;
  const Call& call_;
  decltype(Problem::compiled)& has_;
  const kj_tensor& x_;
  device::GemmArgs& args_;
};

}  // namespace

std::optional<device::GateTerms> gate_terms_of(const Scalar* numbers) {
  const auto [limit, alpha, offset] = std::array{numbers[0].real, numbers[1].real, numbers[2].real};
  if (limit == 0 && alpha == 1 && offset == 0) return std::nullopt;
  if (!(limit >= 0)) refuse("gate_limit: {} is not positive, or 0 for none", limit);
  if (!(alpha >= FLT_MIN && alpha <= FLT_MAX)) refuse("gate_alpha: {} is not a positive f32 value", alpha);
  require_finite("up_offset", offset);
  return device::GateTerms{limit == 0 || limit > FLT_MAX ? HUGE_VALF : static_cast<float>(limit),
                           static_cast<float>(alpha), static_cast<float>(1 / alpha),
                           static_cast<float>(offset)};
}

void LinearOp::validate(CheckedCall& checked) const { CallReader(checked).read(); }

}  // namespace kjit::linear
