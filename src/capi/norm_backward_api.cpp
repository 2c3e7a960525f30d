#include "capi/op_api.h"
#include "ops/norm_backward/norm_backward.h"
#include "ops/registry.h"

namespace kjit::norm_backward {
namespace {

template <class Args>
void fill_call(const Args& args, Call& call) {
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
}

constexpr OpBinding<kj_rms_norm_backward_args> kRmsNorm{
    rms_norm_backward_op, KJ_SIZE_THROUGH(kj_rms_norm_backward_args, weight_offset), 0, fill_call};
constexpr OpBinding<kj_layer_norm_backward_args> kLayerNorm{
    layer_norm_backward_op, KJ_SIZE_THROUGH(kj_layer_norm_backward_args, weight_offset), 0, fill_call};

}  // namespace
}  // namespace kjit::norm_backward

KJ_DEFINE_OP(rms_norm_backward, kjit::norm_backward::kRmsNorm)
KJ_DEFINE_OP(layer_norm_backward, kjit::norm_backward::kLayerNorm)
