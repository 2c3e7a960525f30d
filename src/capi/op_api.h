// The two functions that each op has in the C ABI, written once.
#pragma once

#include "capi/boundary.h"

namespace kjit {

// How one op's argument struct becomes a Call. `fill` sets the tensors and scalars.
template <class Args>
struct OpBinding {
  const Op& (*op)();
  size_t first_size;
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
      const Args args = read_struct(given, "args", first_size);
      Call call{.stream = args.stream, .workspace = args.workspace, .workspace_size = args.workspace_size};
      fill(args, call);
      body(args.device, call);
    });
  }
};

}  // namespace kjit
