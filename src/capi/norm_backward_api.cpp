#include "capi/op_api.h"
#include "ops/norm_backward/norm_backward.h"
#include "ops/registry.h"

namespace kjit::norm_backward {
namespace {

constexpr auto kFillCall = []<class Args>(const Args& args, Call& call) {
  call.tensors[kGradOut] = args.grad_out;
  call.tensors[kX] = args.x;
  call.tensors[kWeight] = args.weight;
  call.tensors[kRstd] = args.rstd;
  call.tensors[kGradResidualOut] = args.grad_residual_out;
  call.tensors[kGradX] = args.grad_x;
  call.tensors[kGradResidual] = args.grad_residual;
  call.tensors[kGradWeight] = args.grad_weight;
  if constexpr (std::is_same_v<Args, kj_layer_norm_backward_args>) {
    call.tensors[kMean] = args.mean;
    call.tensors[kGradBias] = args.grad_bias;
  }
  call.scalars[kWeightOffset] = args.weight_offset;
};

}  // namespace
}  // namespace kjit::norm_backward

KJ_DEFINE_OP(rms_norm_backward, weight_offset, kjit::norm_backward::kFillCall)
KJ_DEFINE_OP(layer_norm_backward, weight_offset, kjit::norm_backward::kFillCall)
