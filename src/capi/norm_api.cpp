#include "capi/op_api.h"
#include "ops/norm/norm.h"
#include "ops/registry.h"

namespace kjit {
namespace {

template <class Args>
void fill_norm_call(const Args& args, Call& call) {
  call.tensors[norm::kX] = args.x;
  call.tensors[norm::kWeight] = args.weight;
  call.tensors[norm::kOut] = args.out;
  call.tensors[norm::kRstd] = args.rstd;
  call.scalars[norm::kEps] = args.eps;
  if constexpr (std::is_same_v<Args, kj_layer_norm_args>) {
    call.tensors[norm::kBias] = args.bias;
    call.tensors[norm::kMean] = args.mean;
  }
}

constexpr OpBinding<kj_rms_norm_args> kRmsNorm{rms_norm_op, KJ_SIZE_THROUGH(kj_rms_norm_args, eps),
                                               fill_norm_call};
constexpr OpBinding<kj_layer_norm_args> kLayerNorm{layer_norm_op, KJ_SIZE_THROUGH(kj_layer_norm_args, eps),
                                                   fill_norm_call};

}  // namespace
}  // namespace kjit

kj_status kj_rms_norm(kj_runtime* runtime, const kj_rms_norm_args* args) {
  return kjit::kRmsNorm.run(runtime, args);
}

kj_status kj_rms_norm_workspace_size(kj_runtime* runtime, const kj_rms_norm_args* args, size_t* size) {
  return kjit::kRmsNorm.workspace_size(runtime, args, size);
}

kj_status kj_layer_norm(kj_runtime* runtime, const kj_layer_norm_args* args) {
  return kjit::kLayerNorm.run(runtime, args);
}

kj_status kj_layer_norm_workspace_size(kj_runtime* runtime, const kj_layer_norm_args* args, size_t* size) {
  return kjit::kLayerNorm.workspace_size(runtime, args, size);
}
