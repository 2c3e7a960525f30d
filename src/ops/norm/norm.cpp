// From a call to a problem, and from a problem to the template.
#include "ops/norm/norm.h"

#include "core/error.h"
#include "core/tensor.h"
#include "ops/registry.h"

namespace kjit::norm {
namespace {

constexpr std::array<RowRole, kRowTensors> kRoles{
    RowRole::stream,    RowRole::stream, RowRole::broadcast, RowRole::broadcast, RowRole::per_row,
    RowRole::per_row,   RowRole::stream, RowRole::stream,    RowRole::stream,    RowRole::broadcast,
    RowRole::broadcast, RowRole::groups, RowRole::single};

constexpr std::array<std::string_view, 3> kGatings{"none", "after", "before"};

// LayerNorm's own field comes last, so RMSNorm's are a prefix of these.
constexpr std::array kFields{
    kDtypeField,
    kColsField,
    kRowsField,
    kRowsPerColField,
    kAlignField,
    kOuterDimsField,
    kBatchInvariantField,
    dtype_field("weight_dtype", kWeightDtype),
    flag_field("per_head_weights", kPerHeadWeights),
    flag_field("weight_offset", kOffsetWeight),
    flag_field("round_before_weight", kRoundBeforeWeight),
    dtype_field("residual_dtype", kResidualDtype),
    flag_field("round_sum", kRoundSum),
    word_field("gate", kGating, kGatings),
    dtype_field("scale_dtype", kScaleDtype),
    dtype_field("shift_dtype", kShiftDtype),
    dtype_field("out_dtype", kOutDtype, kOutDtypes),
    word_field("quantization", kQuantization, kQuantizationWords),
    epilogue_field(kEpilogue),
    dtype_field("bias_dtype", kBiasDtype),
};

// The same rules hold for a call and for a workload's description of one.
void check_combination(const Problem& problem) {
  const auto& has = problem.compiled;
  const kj_dtype dtype = has[kDtype];
  if (has[kWeightDtype] == kNoDtype) {
    if (has[kOffsetWeight] != 0) refuse("weight_offset: it is added to the weight, and there is none");
    if (has[kRoundBeforeWeight] != 0) refuse("round_before_weight: there is no weight");
    if (has[kPerHeadWeights] != 0 && has[kBiasDtype] == kNoDtype) {
      refuse("per_head_weights: there is no weight");
    }
  }
  if (has[kResidualDtype] == kNoDtype) {
    if (has[kRoundSum] != 0) refuse("round_sum: there is no residual, and so no sum to round");
  } else {
    if (has[kResidualDtype] != dtype && has[kResidualDtype] != KJ_F32) {
      refuse("residual: dtype {} is not x's dtype {}, or f32", dtype_name(has[kResidualDtype]),
             dtype_name(dtype));
    }
    if (has[kGating] != kUngated) refuse("gate: it does not combine with a residual");
  }
  if (has[kQuantization] == kUnquantized) {
    if (has[kOutDtype] == dtype) return;
    refuse(
        "out: dtype {} is not x's dtype {}; e4m3fn, e4m3fnuz and i8 need a quantization, by static_scale or "
        "dynamic_scales",
        dtype_name(has[kOutDtype]), dtype_name(dtype));
  }
  require_quantizable(has[kQuantization], has[kOutDtype], has[kCols]);
}

// Rounding to f32 changes nothing, so such a call shares the kernel of one that does not ask for it.
void drop_idle_roundings(Problem& problem) {
  auto& has = problem.compiled;
  if (has[kDtype] == KJ_F32) has[kRoundBeforeWeight] = 0;
  if (has[kResidualDtype] == KJ_F32) has[kRoundSum] = 0;
}

Gating gating_of(const Call& call) {
  const bool early = call.has(KJ_GATE_BEFORE_NORM);
  if (call.tensors[kGate] != nullptr) return early ? kGateBefore : kGateAfter;
  if (early) refuse("gate_before_norm: there is no gate");
  return kUngated;
}

// Apart, so that a plain call does not pull this code through the instruction cache.
[[gnu::noinline]] void validate_fusions(CheckedCall& checked, ArgsWithEpilogue& args) {
  const Call& call = checked.call;
  if (call.tensors[kResidualOut] != nullptr && call.tensors[kResidual] == nullptr) {
    refuse("residual_out: there is no residual to add");
  }
  require_dtype_of(checked, kResidualOut, kResidual);
  require_dtype_of(checked, kGate, kX);
  require_finite("weight_offset", call.scalars[kWeightOffset].real);

  auto& compiled = checked.problem.compiled;
  compiled[kResidualDtype] = dtype_of(call, kResidual);
  compiled[kScaleDtype] = dtype_of(call, kScale);
  compiled[kShiftDtype] = dtype_of(call, kShift);
  compiled[kOffsetWeight] = call.scalars[kWeightOffset].real != 0 ? 1 : 0;
  compiled[kGating] = gating_of(call);
  compiled[kQuantization] = quantization_of(call, kQuantizationSlots);
  check_combination(checked.problem);
  drop_idle_roundings(checked.problem);
  if (mentions_epilogue(checked, kEpilogueSlots))
    compiled[kEpilogue] =
        bind_epilogue(call, kEpilogueSlots, *call.tensors[kOut], OutputAxes::rows, args.epilogue);

  args.second_scalar = static_cast<float>(call.scalars[kWeightOffset].real);
  const kj_tensor* scales = call.tensors[kDynamicScales];
  if (scales != nullptr && scales->rank > 0) args.inner_stride = strides_of(*scales).back();
}

}  // namespace

NormOp::NormOp(bool centred)
    : RowOp(centred ? kSchema<kj_layer_norm_args> : kSchema<kj_rms_norm_args>,
            std::span(kFields).first(kFields.size() - (centred ? 0 : 1))),
      centred_(centred) {}

[[gnu::hot]] void NormOp::validate(CheckedCall& checked) const {
  constexpr uint32_t kPlainTensors = (1U << kResidual) - 1;
  const Call& call = checked.call;
  auto& args = checked.start_notes<ArgsWithEpilogue>();
  const RowViews views = view_rows<kRowTensors>(checked, kRoles, args);
  set_common_fields(checked, views);
  require_eps(call.scalars[kEps].real);
  args.scalar = static_cast<float>(call.scalars[kEps].real);

  auto& compiled = checked.problem.compiled;
  compiled[kWeightDtype] = dtype_of(call, kWeight);
  compiled[kBiasDtype] = dtype_of(call, kBias);
  compiled[kPerHeadWeights] = (views.varying & (1U << kWeight | 1U << kBias)) != 0 ? 1 : 0;
  compiled[kOutDtype] = call.tensors[kOut]->dtype;
  if (checked.present > kPlainTensors || call.options != 0 || call.scalars[kWeightOffset].real != 0 ||
      call.scalars[kGroupSize].integer != 0 || compiled[kOutDtype] != compiled[kDtype] ||
      kEpilogueSlots.expression_in(call) != nullptr) {
    settle_fnuz_224(checked.problem, kOutDtype, kFnuz224);
    validate_fusions(checked, args);
  }
}

void NormOp::complete(Problem& problem) const {
  const auto& compiled = problem.compiled;
  const int32_t weight = compiled[kWeightDtype] == kUnset ? compiled[kDtype] : compiled[kWeightDtype];
  complete_fields(problem, compiled[kCols],
                  {{kWeightDtype, weight}, {kBiasDtype, weight}, {kOutDtype, compiled[kDtype]}});
  settle_fnuz_224(problem, kOutDtype, kFnuz224);
  check_combination(problem);
  drop_idle_roundings(problem);
}

Shape NormOp::shape(const Problem& problem) const {
  const auto& compiled = problem.compiled;
  const kj_dtype dtype = compiled[kDtype];
  Shape row = grouped_shape(problem, group_size_of(compiled[kQuantization]));
  row.input_words = row.words(dtype) + row.words(compiled[kResidualDtype]);
  for (const OwnField field : {kWeightDtype, kBiasDtype, kScaleDtype, kShiftDtype}) {
    row.weight_words += row.words(compiled[field]);
  }
  if (compiled[kEpilogue] != 0) {
    for (const TensorDeclaration& tensor : find_epilogue(compiled[kEpilogue]).tensors)
      row.weight_words += row.words(tensor.dtype);
  }
  if (compiled[kGating] != kUngated) {
    (compiled[kGating] == kGateBefore ? row.input_words : row.weight_words) += row.words(dtype);
  }
  row.reads_all_first = compiled[kResidualDtype] != kNoDtype || compiled[kQuantization] == kPerToken;
  row.one_kernel = compiled[kQuantization] == kPerToken;
  return row;
}

RowOp::RowTemplate NormOp::row_template(const Problem& problem) const {
  const auto flag = [&](OwnField field) { return problem.compiled[field] != 0; };
  return {"norm/norm.h",
          "kj::norm::Row",
          {{"X", element_type(problem, kDtype)},
           {"Out", output_type(problem.compiled[kOutDtype], problem.compiled[kFnuz224])},
           {"Weight", element_type(problem, kWeightDtype)},
           {"Bias", element_type(problem, kBiasDtype)},
           {"Residual", element_type(problem, kResidualDtype)},
           {"Scale", element_type(problem, kScaleDtype)},
           {"Shift", element_type(problem, kShiftDtype)},
           {"kCentred", centred_},
           {"kPerHeadWeights", flag(kPerHeadWeights)},
           {"kOffsetWeight", flag(kOffsetWeight)},
           {"kGating", int64_t{problem.compiled[kGating]}},
           {"kQuantization", int64_t{problem.compiled[kQuantization]}}},
          problem.compiled[kEpilogue]};
}

[[gnu::hot]] void NormOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  if (checked.problem.compiled[kEpilogue] != 0) [[unlikely]]
    return launch_rows<kRowTensors, ArgsWithEpilogue>(checked, choice, sink);
  launch_rows<kRowTensors>(checked, choice, sink);
}

}  // namespace kjit::norm

namespace kjit {

[[gnu::hot]] const Op& rms_norm_op() { return forever<norm::NormOp, /*centred=*/false>(); }
[[gnu::hot]] const Op& layer_norm_op() { return forever<norm::NormOp, /*centred=*/true>(); }

}  // namespace kjit
