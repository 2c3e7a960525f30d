// The two functions that each op has in the C ABI, written once.
#pragma once

#include "capi/boundary.h"

namespace kjit {

[[noreturn]] void refuse_options(kj_options others);

// As a Call holds a switch.
inline double is_on(kj_options options, kj_options option) { return (options & option) != 0 ? 1 : 0; }

// How one op's argument struct becomes a Call. `fill` sets the tensors and scalars.
template <class Args>
struct OpBinding {
  const Op& (*op)();
  size_t first_size;
  kj_options own_options;
  void (*fill)(const Args& args, Call& call);

  kj_status run(kj_runtime* runtime, const Args* given) const noexcept {
    return with_call(runtime, given,
                     [&](kj_device device, const Call& call) { runtime->call(op(), device, call); });
  }

  kj_status workspace_size(kj_runtime* runtime, const Args* given, size_t* size) const noexcept {
    return with_call(runtime, given, [&](kj_device device, const Call& call) {
      non_null(size, "size") = Runtime::workspace_size(op(), device, call);
    });
  }

  template <class Body>
  kj_status with_call(kj_runtime* runtime, const Args* given, Body body) const noexcept {
    return guarded(op().name(), [&] {
      non_null(runtime, "runtime");
      Args converted;
      const Args& args = read_struct(given, "args", first_size, converted);
      if (const kj_options others = args.options & ~(own_options | KJ_DEPENDENT_LAUNCH); others != 0)
        refuse_options(others);
      Call call{.stream = args.stream,
                .workspace = args.workspace,
                .workspace_size = args.workspace_size,
                .dependent_launch = (args.options & KJ_DEPENDENT_LAUNCH) != 0};
      fill(args, call);
      body(args.device, call);
    });
  }
};

}  // namespace kjit

// Defines kj_<name> and kj_<name>_workspace_size.
#define KJ_DEFINE_OP(name, binding)                                                                       \
  kj_status kj_##name(kj_runtime* runtime, const kj_##name##_args* args) {                                \
    return (binding).run(runtime, args);                                                                  \
  }                                                                                                       \
  kj_status kj_##name##_workspace_size(kj_runtime* runtime, const kj_##name##_args* args, size_t* size) { \
    return (binding).workspace_size(runtime, args, size);                                                 \
  }
