#include "capi/op_api.h"
#include "ops/norm/norm.h"
#include "ops/registry.h"

namespace kjit::norm {
namespace {

constexpr auto kFillCall = []<class Args>(const Args& args, Call& call) {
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
};

}  // namespace
}  // namespace kjit::norm

KJ_DEFINE_OP(rms_norm, group_size, kjit::norm::kFillCall)
KJ_DEFINE_OP(layer_norm, group_size, kjit::norm::kFillCall)
