// The two functions that each op has in the C ABI, written once.
#pragma once

#include "capi/boundary.h"

namespace kjit {

// `fill` sets a Call's tensors and scalars from the op's argument struct, whose first release had kFirstSize.
template <size_t kFirstSize, class Args, class Fill, class Body>
kj_status with_call(const Op& op, kj_runtime* runtime, const Args* given, Fill fill, Body body) noexcept {
  return guarded(op.name(), [&] {
    non_null(runtime, "runtime");
    Args converted;
    const Args& args = read_struct(given, "args", kFirstSize, converted);
    Call call{.options = args.options,
              .stream = args.stream,
              .workspace = args.workspace,
              .workspace_size = args.workspace_size};
    fill(args, call);
    body(op, args.device, call);
  });
}

}  // namespace kjit

// Defines kj_<name> and kj_<name>_workspace_size. `last_member` ended the struct in its first release.
#define KJ_DEFINE_OP(name, last_member, fill)                                                             \
  [[gnu::hot]] kj_status kj_##name(kj_runtime* runtime, const kj_##name##_args* args) {                   \
    return kjit::with_call<KJ_SIZE_THROUGH(kj_##name##_args, last_member)>(                               \
        kjit::name##_op(), runtime, args, fill,                                                           \
        [&](const kjit::Op& op, kj_device device, const kjit::Call& call) {                               \
          runtime->call(op, device, call);                                                                \
        });                                                                                               \
  }                                                                                                       \
  kj_status kj_##name##_workspace_size(kj_runtime* runtime, const kj_##name##_args* args, size_t* size) { \
    return kjit::with_call<KJ_SIZE_THROUGH(kj_##name##_args, last_member)>(                               \
        kjit::name##_op(), runtime, args, fill,                                                           \
        [&](const kjit::Op& op, kj_device device, const kjit::Call& call) {                               \
          kjit::non_null(size, "size") = kjit::Runtime::workspace_size(op, device, call);                 \
        });                                                                                               \
  }
