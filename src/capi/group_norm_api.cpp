#include "capi/op_api.h"
#include "ops/group_norm/group_norm.h"
#include "ops/registry.h"

namespace kjit::group_norm {
namespace {

constexpr auto kFillCall = [](const kj_group_norm_args& args, Call& call) {
  call.tensors = {args.x, args.out, args.weight, args.bias, args.add, args.mean, args.rstd};
  call.scalars[kEps] = args.eps;
  call.scalars[kGroupCount] = static_cast<double>(args.groups);
  call.scalars[kActivationCode] = static_cast<double>(args.activation);
};

}  // namespace
}  // namespace kjit::group_norm

KJ_DEFINE_OP(group_norm, activation, kjit::group_norm::kFillCall)
