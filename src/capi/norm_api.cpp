#include "capi/op_api.h"
#include "ops/norm/norm.h"
#include "ops/registry.h"

namespace kjit::norm {
namespace {

template <class Args>
void fill_call(const Args& args, Call& call) {
  call.tensors[kX] = args.x;
  call.tensors[kWeight] = args.weight;
  call.tensors[kOut] = args.out;
  call.tensors[kRstd] = args.rstd;
  call.tensors[kResidual] = args.residual;
  call.tensors[kResidualOut] = args.residual_out;
  call.tensors[kGate] = args.gate;
  call.tensors[kScale] = args.scale;
  call.tensors[kShift] = args.shift;
  call.tensors[kStaticScale] = args.static_scale;
  call.tensors[kDynamicScales] = args.dynamic_scales;
  if constexpr (std::is_same_v<Args, kj_layer_norm_args>) {
    call.tensors[kBias] = args.bias;
    call.tensors[kMean] = args.mean;
  }
  call.scalars[kEps] = args.eps;
  call.scalars[kWeightOffset] = args.weight_offset;
  call.scalars[kGroupSize] = static_cast<double>(std::clamp<int64_t>(args.group_size, INT32_MIN, INT32_MAX));
  call.scalars[kWantsRoundedSum] = is_on(args.options, KJ_ROUND_SUM);
  call.scalars[kWantsEarlyRounding] = is_on(args.options, KJ_ROUND_BEFORE_WEIGHT);
  call.scalars[kWantsEarlyGate] = is_on(args.options, KJ_GATE_BEFORE_NORM);
  call.scalars[kWantsInvariance] = is_on(args.options, KJ_BATCH_INVARIANT);
}

constexpr kj_options kOptions =
    KJ_BATCH_INVARIANT | KJ_ROUND_BEFORE_WEIGHT | KJ_ROUND_SUM | KJ_GATE_BEFORE_NORM;
constexpr OpBinding<kj_rms_norm_args> kRmsNorm{rms_norm_op, KJ_SIZE_THROUGH(kj_rms_norm_args, group_size),
                                               kOptions, fill_call};
constexpr OpBinding<kj_layer_norm_args> kLayerNorm{
    layer_norm_op, KJ_SIZE_THROUGH(kj_layer_norm_args, group_size), kOptions, fill_call};

}  // namespace
}  // namespace kjit::norm

KJ_DEFINE_OP(rms_norm, kjit::norm::kRmsNorm)
KJ_DEFINE_OP(layer_norm, kjit::norm::kLayerNorm)
