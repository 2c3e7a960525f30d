// The linear layer's problems, as tables and workloads see them.
#include "ops/linear/linear.h"

#include "ops/linear/plan.h"
#include "ops/linear/weights_op.h"
#include "ops/registry.h"

namespace kjit::linear {
namespace {

constexpr std::array<std::string_view, 3> kXScalingWords{"none", "token", "group"};

constexpr std::array kFields{
    main_dtype_field(kOperandDtypes),
    Field{.name = "in_features", .slot = kInFeatures, .max = kMaxFeatures, .required = true},
    Field{.name = "out_features", .slot = kOutFeatures, .max = kMaxFeatures, .required = true},
    size_field("tokens", kTokens, kMaxTokens).rounding_up(),
    dtype_field("weight_dtype", kWeightDtype, kWeightDtypes),
    word_field("form", kForm, kFormWords).as_minor(),
    word_field("weight_scale", kWeightScaling, kWeightScalingWords).as_minor(),
    word_field("x_scale", kXScaling, kXScalingWords).as_minor(),
    flag_field("aligned", kAligned),
    flag_field("aligned_out", kAlignedOut).following_batch(),
    dtype_field("norm_dtype", kNormDtype),
    dtype_field("norm_residual_dtype", kNormResidualDtype),
    dtype_field("bias_dtype", kBiasDtype),
    word_field("activation", kActivation, kActivationWords),
    flag_field("gate_terms", kGateTerms),
    dtype_field("residual_dtype", kResidualDtype),
    epilogue_field(kEpilogue),
    dtype_field("out_dtype", kOutDtype, kOutDtypes),
    word_field("quantization", kQuantization, kQuantizationWords),
    per_sm_field("tiles_per_sm",
                 [](const Problem& problem) {
                   return static_cast<double>(ceil_div(problem.sizes[kTokens], 128) *
                                              ceil_div(weight_rows_of(problem), 128));
                 }),
    wave_field("wave_tile", 0, wave_tile, wave_tile_of),
};

constexpr std::array<std::string_view, 3> kGeneralAxes{"tokens", "wave_tile", "tiles_per_sm"};

void require_operands(const Problem& problem) {
  const auto& has = problem.compiled;
  const kj_dtype x = has[kDtype];
  const kj_dtype weight = has[kWeightDtype];
  if (is_prepared(problem) != (weight == KJ_U8))
    refuse("weight: u8 is for 4-bit weights alone, and those must be prepared");
  if (kE4m3.has(x) && weight != x) {
    refuse("x: dtype {} needs a weight of the same, and this one is {}", dtype_name(x),
           is_prepared(problem) ? kFormWords[has[kForm]] : dtype_name(weight));
  }
  if (kFloats.has(weight) && x != KJ_F32 && weight != x)
    refuse("weight: dtype {} is not x's dtype {}, or e4m3", dtype_name(weight), dtype_name(x));
  for (const auto& [name, dtype, scaling] :
       {std::tuple("weight", weight, has[kWeightScaling]), {"x", x, has[kXScaling]}}) {
    if (kE4m3.has(dtype) && scaling == 0)
      refuse("{0}_scale: {0} is {1}, which needs one", name, dtype_name(dtype));
    if (!kE4m3.has(dtype) && scaling != 0)
      refuse("{0}_scale: it is only for {0} in e4m3fn or e4m3fnuz", name);
  }
}

void require_norm(const Problem& problem) {
  const auto& has = problem.compiled;
  if (has_norm(problem) && kE4m3.has(has[kDtype]))
    refuse("norm_weight: x is {}, so its norm belongs before its quantization", dtype_name(has[kDtype]));
  if (has[kNormResidualDtype] == kNoDtype) return;
  if (!has_norm(problem)) refuse("norm_residual: there is no norm_weight");
  if (has[kNormResidualDtype] != has[kDtype] && has[kNormResidualDtype] != KJ_F32) {
    refuse("norm_residual: dtype {} is not x's dtype {}, or f32", dtype_name(has[kNormResidualDtype]),
           dtype_name(has[kDtype]));
  }
}

void require_output(const Problem& problem) {
  const auto& has = problem.compiled;
  if (has[kGated] == 0 && has[kInterleaved] != 0) refuse("interleaved: the call is not gated");
  if (has[kGated] == 0 && has[kUpFirst] != 0) refuse("up_first: the call is not gated");
  if (has[kGated] == 0 && has[kGateTerms] != 0)
    refuse("gate_limit, gate_alpha and up_offset: the call is not gated");
  const kj_dtype out = has[kOutDtype];
  if (has[kQuantization] != kUnquantized)
    return require_quantizable(has[kQuantization], out, has[kOutFeatures]);
  if (is_quantized(out))
    refuse("out: dtype {} needs a quantization, by static_scale or dynamic_scales", dtype_name(out));
  if (!kE4m3.has(has[kDtype]) && out != has[kDtype] && out != KJ_F32)
    refuse("out: dtype {} is not x's dtype {}, or f32", dtype_name(out), dtype_name(has[kDtype]));
}

}  // namespace

void require_consistent(const Problem& problem) {
  require_operands(problem);
  require_norm(problem);
  require_output(problem);
}

bool may_be_aligned(const Problem& problem) {
  return problem.compiled[kInFeatures] % (kE4m3.has(problem.compiled[kWeightDtype]) ? 16 : 8) == 0;
}

LinearOp::LinearOp()
    : Op({kSchema<kj_linear_args>, kFields, all_variants(), /*needs_workspace=*/true, kGeneralAxes}) {}

void LinearOp::complete(Problem& problem) const {
  auto& has = problem.compiled;
  const kj_dtype weight =
      static_cast<kj_dtype>(given_or(has[kWeightDtype], has[kForm] > device::kPlain ? KJ_U8 : has[kDtype]));
  fill_unset(problem,
             {{kWeightDtype, weight},
              {kWeightScaling, kE4m3.has(weight) ? device::kTensorScale : device::kUnscaledWeights},
              {kXScaling, kE4m3.has(has[kDtype]) ? device::kTokenScales : device::kUnscaledX},
              {kAligned, 1},
              {kAlignedOut, 1},
              {kOutDtype, has[kQuantization] > kUnquantized ? KJ_E4M3FN : usual_out_dtype(has[kDtype])}});
  if (!may_be_aligned(problem)) has[kAligned] = 0;
  if (has[kOutFeatures] % 8 != 0) has[kAlignedOut] = 0;
  if (has[kDtype] != KJ_F32) has[kTf32] = 0;
  settle_fnuz_224(problem, kOutDtype, kFnuz224);
  require_consistent(problem);
}

// The program that runs prepared weights may be the one that prepares them.
std::vector<ProblemRange> LinearOp::companions(const ProblemRange& range, const Choice& /*choice*/) const {
  return weights::preparing(range.smallest.compiled[kForm]);
}

}  // namespace kjit::linear

const kjit::Op& kjit::linear_op() { return forever<linear::LinearOp>(); }
