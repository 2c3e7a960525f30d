// From a call to a problem and to the kernels' arguments.
#include "ops/experts/experts.h"

namespace kjit::experts {
namespace {

class CallReader {
 public:
  explicit CallReader(CheckedCall& checked)
      : checked_(checked),
        call_(checked.call),
        has_(checked.problem.compiled),
        notes_(checked.start_notes<Notes>() = {}),
        args_(notes_.args) {}

  void read() {
    read_tokens();
    read_weights();
    read_biases_and_scales();
    if (has(kRouterLogits) == has(kExpertIds)) refuse("give router_logits or expert_ids, and not both");
    if (has(kRouterLogits)) {
      read_router();
    } else {
      read_given_routing();
    }
    const int64_t most = has(kRouterLogits) ? has_[kRoutedExperts] : INT32_MAX;
    if (number(kFirstExpert) < 0 || number(kFirstExpert) > most - args_.held_experts)
      refuse("first_expert: {} experts from {} on are not among the {}", args_.held_experts,
             number(kFirstExpert), most);
    args_.first_expert = static_cast<int>(number(kFirstExpert));
    require_finite("routed_scale", call_.scalars[kRoutedScale].real);
    args_.routed_scale = static_cast<float>(call_.scalars[kRoutedScale].real);

    has_[kActivation] = checked_activation(number(kActivationCode));
    const std::optional<kj::linear::GateTerms> terms = linear::gate_terms_of(&call_.scalars[kGateLimit]);
    has_[kGateTerms] = static_cast<int32_t>(terms.has_value());
    notes_.gate = terms.value_or(kj::linear::GateTerms{});
    require_consistent(checked_.problem);
    checked_.problem.sizes = {std::max<int64_t>(args_.tokens, 1), args_.top_k, args_.held_experts};
  }

 private:
  [[nodiscard]] bool has(size_t operand) const { return call_.tensors[operand] != nullptr; }
  [[nodiscard]] int64_t number(size_t slot) const { return call_.scalars[slot].integer; }
  [[nodiscard]] std::string_view name_of(size_t operand) const { return checked_.operands[operand].name; }
  [[nodiscard]] std::string shape_text(size_t operand) const {
    return kjit::shape_text(*call_.tensors[operand]);
  }

  void require_aligned(size_t operand, int64_t stride = 0) const {
    const kj_tensor* tensor = call_.tensors[operand];
    if (tensor != nullptr && (address_of(*tensor) | stride * dtype_size(tensor->dtype)) % kWidestAccess != 0)
      refuse("{}: its rows must start on 16 bytes; copy it to a new dense tensor", name_of(operand));
  }

  [[nodiscard]] kj::linear::Rows rows_of(size_t operand) const {
    const kj_tensor& tensor = *call_.tensors[operand];
    require_unit_last_stride(checked_, operand);
    return {tensor.data, tensor.shape[0] > 1 ? tensor.strides[0] : 0};
  }

  static bool is_width(int64_t width) {
    return width >= kWidthStep && width <= kMaxWidth && width % kWidthStep == 0;
  }

  void read_tokens() {
    const kj_tensor& x = *call_.tensors[kX];
    if (x.rank != 2 || x.shape[0] > kMaxTokens || !is_width(x.shape[1]))
      refuse("x: shape {} is not [tokens, hidden], with up to 2^18 tokens and a multiple of 16 up to 2^16",
             shape_text(kX));
    has_[kDtype] = x.dtype;
    has_[kHidden] = static_cast<int32_t>(x.shape[1]);
    args_.tokens = x.shape[0];
    for (const auto& [operand, rows] :
         {std::pair(kX, &args_.x), {kResidual, &args_.residual}, {kOut, &args_.out}}) {
      if (!has(operand)) continue;
      require_shape(checked_, operand, "x's", shape_of(x));
      require_dtype_of(checked_, operand, kX);
      *rows = rows_of(operand);
      require_aligned(operand, rows->stride);
    }
  }

  // As [held experts, rows, in_features]. Prepared ones do not tell the experts apart.
  [[nodiscard]] std::array<int64_t, 3> shape_of_weight(size_t operand, int64_t experts) const {
    const kj_tensor& weight = *call_.tensors[operand];
    if (has_[kForm] != kj::linear::kPlain)
      return {experts, weight.shape[0] % experts == 0 ? weight.shape[0] / experts : 0,
              number(kPreparedFeatures + operand - kGateUp)};
    if (weight.rank != 3)
      refuse("{}: shape {} is not [experts, rows, in_features]", name_of(operand), shape_text(operand));
    return {weight.shape[0], weight.shape[1], weight.shape[2]};
  }

  void read_weights() {
    if (number(kFormCodes) != number(kFormCodes + 1)) {
      refuse("down: its form {} is not gate_up's, {}", linear::kFormWords[number(kFormCodes + 1)],
             linear::kFormWords[number(kFormCodes)]);
    }
    require_dtype_of(checked_, kDown, kGateUp);
    has_[kForm] = static_cast<int32_t>(number(kFormCodes));
    has_[kWeightDtype] = dtype_of(call_, kDown);
    if (kFloats.has(has_[kWeightDtype]) && has_[kDtype] != KJ_F32) require_dtype_of(checked_, kGateUp, kX);
    const int64_t hidden = has_[kHidden];
    const auto down = shape_of_weight(kDown, std::max<int64_t>(call_.tensors[kDown]->shape[0] / hidden, 1));
    const auto [experts, rows, inner] = down;
    const auto gate_up = shape_of_weight(kGateUp, experts);
    if (experts < 1 || experts > kMaxExperts || rows != hidden || !is_width(inner) ||
        gate_up != std::array{experts, 2 * inner, hidden}) {
      refuse(
          "gate_up of {0} and down of {1} are not [experts, 2 * inner, {2}] and [experts, {2}, inner], with "
          "up to 1024 "
          "experts and an inner that is a multiple of 16 up to 2^16",
          format_extents(gate_up), format_extents(down), hidden);
    }
    has_[kInner] = static_cast<int32_t>(inner);
    args_.held_experts = static_cast<int>(experts);
  }

  [[nodiscard]] int32_t scaling_of(size_t operand, int64_t rows, int64_t features) const {
    if (!has(operand)) return kj::linear::kUnscaledWeights;
    const kj_tensor& scales = *call_.tensors[operand];
    const int64_t experts = args_.held_experts;
    const std::array blocks{experts, ceil_div(rows, linear::kStepK), ceil_div(features, linear::kStepK)};
    if (std::ranges::equal(shape_of(scales), blocks)) return kj::linear::kBlockScales;
    if (scales.rank > 0 && scales.shape[0] == experts && element_count(scales) == experts)
      return kj::linear::kTensorScale;
    if (scales.rank > 1 && scales.shape[0] == experts && scales.shape[1] == rows &&
        element_count(scales) == experts * rows)
      return kj::linear::kChannelScales;
    refuse("{0}: shape {1} is not [{2}], [{2}, {3}] for the rows, or {4} for blocks of 128 x 128",
           name_of(operand), shape_text(operand), experts, rows, format_extents(blocks));
  }

  void read_biases_and_scales() {
    const int64_t experts = args_.held_experts;
    const int64_t hidden = has_[kHidden];
    const int64_t inner = has_[kInner];
    if (has(kGateUpBias) != has(kDownBias)) refuse("give both gate_up_bias and down_bias, or neither");
    require_dtype_of(checked_, kDownBias, kGateUpBias);
    require_shape(checked_, kGateUpBias, "[experts, 2 * inner]", std::array{experts, 2 * inner});
    require_shape(checked_, kDownBias, "[experts, hidden]", std::array{experts, hidden});
    has_[kBiasDtype] = dtype_of(call_, kDownBias);
    has_[kWeightScaling] = scaling_of(kGateUpScale, 2 * inner, hidden);
    if (const int32_t other = scaling_of(kDownScale, hidden, inner); other != has_[kWeightScaling]) {
      refuse("down_scale: its kind is {}, and gate_up_scale's is {}", linear::kWeightScalingWords[other],
             linear::kWeightScalingWords[has_[kWeightScaling]]);
    }
    for (size_t operand = kGateUp; operand <= kDownScale; ++operand) {
      require_dense(checked_, operand);
      if (operand < kGateUpScale || has_[kWeightScaling] == kj::linear::kChannelScales)
        require_aligned(operand);
    }
  }

  void read_router() {
    const kj_tensor& logits = *call_.tensors[kRouterLogits];
    if (logits.rank != 2 || logits.shape[0] != args_.tokens || logits.shape[1] < 1 ||
        logits.shape[1] > kMaxExperts)
      refuse("router_logits: shape {} is not [{}, experts], with up to 1024 of those",
             shape_text(kRouterLogits), args_.tokens);
    if (has(kExpertWeights)) refuse("expert_weights: they go with expert_ids");
    const int64_t experts = logits.shape[1];
    const int64_t groups = number(kGroups);
    const int64_t top_groups = number(kTopGroups);
    if ((groups != 0 || top_groups != 0) &&
        (top_groups < 1 || top_groups > groups || groups > kMaxTopK || experts % groups != 0))
      refuse(
          "groups is {} and top_groups {}; groups must divide the {} experts and be at most 32, and "
          "top_groups be from 1 to that",
          groups, top_groups, experts);
    const int64_t most = std::min(groups == 0 ? experts : experts / groups * top_groups, kMaxTopK);
    if (number(kTopKCount) < 1 || number(kTopKCount) > most)
      refuse("top_k: router_logits need one from 1 to {}, and it is {}", most, number(kTopKCount));
    if (number(kScoringCode) < 0 || number(kScoringCode) >= std::ssize(kScoringWords))
      refuse("scoring: {} is not a kj_scoring", number(kScoringCode));
    require_shape(checked_, kRouterBias, "[experts]", {&experts, 1});
    require_dense(checked_, kRouterBias);
    has_[kRouterDtype] = logits.dtype;
    has_[kRoutedExperts] = static_cast<int32_t>(experts);
    has_[kScoring] = static_cast<int32_t>(number(kScoringCode));
    args_.top_k = number(kTopKCount);
    args_.router = {rows_of(kRouterLogits), static_cast<const float*>(data_of(call_, kRouterBias)),
                    static_cast<int>(groups), static_cast<int>(top_groups), call_.has(KJ_RENORMALIZE)};
  }

  void read_given_routing() {
    const kj_tensor& ids = *call_.tensors[kExpertIds];
    if (ids.rank != 2 || ids.shape[0] != args_.tokens || ids.shape[1] < 1 || ids.shape[1] > kMaxTopK)
      refuse("expert_ids: shape {} is not [{}, top_k], with up to 32 of those", shape_text(kExpertIds),
             args_.tokens);
    if (!has(kExpertWeights)) refuse("expert_ids: they need expert_weights");
    if (has(kRouterBias) || call_.has(KJ_RENORMALIZE) ||
        (number(kScoringCode) | number(kGroups) | number(kTopGroups)) != 0 ||
        (number(kTopKCount) != 0 && number(kTopKCount) != ids.shape[1])) {
      refuse(
          "expert_ids: they are the routing, so it takes no scoring, renormalize, router_bias, groups or "
          "other top_k");
    }
    require_shape(checked_, kExpertWeights, "expert_ids'", shape_of(ids));
    for (const size_t operand : {kExpertIds, kExpertWeights}) require_dense(checked_, operand);
    args_.top_k = ids.shape[1];
    args_.ids = integers_of(call_, kExpertIds);
    args_.weights = static_cast<float*>(data_of(call_, kExpertWeights));
  }

  CheckedCall& checked_;
  const Call& call_;
  decltype(Problem::compiled)& has_;
  Notes& notes_;
  device::Args& args_;
};

}  // namespace

void ExpertsOp::validate(CheckedCall& checked) const { CallReader(checked).read(); }

}  // namespace kjit::experts
