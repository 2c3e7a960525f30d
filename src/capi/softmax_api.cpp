#include "capi/op_api.h"
#include "ops/registry.h"
#include "ops/softmax/softmax.h"

namespace kjit::softmax {
namespace {

void fill_call(const kj_softmax_args& args, Call& call) {
  call.tensors[kX] = args.x;
  call.tensors[kMask] = args.mask;
  call.tensors[kOut] = args.out;
  call.scalars[kScale] = args.scale;
  call.scalars[kWantsLog] = is_on(args.options, KJ_LOG_SOFTMAX);
  call.scalars[kWantsInvariance] = is_on(args.options, KJ_BATCH_INVARIANT);
}

constexpr OpBinding<kj_softmax_args> kSoftmax{softmax_op, KJ_SIZE_THROUGH(kj_softmax_args, scale),
                                              KJ_BATCH_INVARIANT | KJ_LOG_SOFTMAX, fill_call};

}  // namespace
}  // namespace kjit::softmax

KJ_DEFINE_OP(softmax, kjit::softmax::kSoftmax)
