#include "capi/op_api.h"
#include "ops/registry.h"
#include "ops/softmax/softmax.h"

namespace kjit::softmax {
namespace {

constexpr auto kFillCall = [](const kj_softmax_args& args, Call& call) {
  call.tensors[kX] = args.x;
  call.tensors[kMask] = args.mask;
  call.tensors[kOut] = args.out;
  call.scalars[kScale] = args.scale;
};

}  // namespace
}  // namespace kjit::softmax

KJ_DEFINE_OP(softmax, scale, kjit::softmax::kFillCall)
