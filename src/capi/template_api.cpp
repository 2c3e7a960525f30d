#include "capi/op_api.h"
#include "ops/user/user_op.h"

namespace kjit::user {
namespace {

template <class Body>
kj_status with_template_call(kj_runtime* runtime, const kj_template_args* given, Body body) {
  constexpr size_t kFirstArgsSize = KJ_SIZE_THROUGH(kj_template_args, scalar_count);
  const UserOp* op = nullptr;
  const kj_status status = guarded("kj_template_run", [&] {
    kj_template_args converted;
    op = reinterpret_cast<const UserOp*>(read_struct(given, "args", kFirstArgsSize, converted).kernel);
    non_null(op, "kernel");
  });
  if (status != KJ_OK) return status;
  const auto fill = [&own = op->description()](const kj_template_args& args, Call& call) {
    if (args.tensor_count != own.tensors.size() || args.scalar_count != own.scalars.size()) {
      refuse("it takes {} tensors ({}) and {} scalars ({}), and was given {} and {}", own.tensors.size(),
             join(names_of(own.tensors)), own.scalars.size(), join(names_of(own.scalars)), args.tensor_count,
             args.scalar_count);
    }
    for (size_t i = 0; i < args.tensor_count; ++i) {
      const kj_tensor* tensor = &non_null(args.tensors, "tensors") + i;
      call.tensors[i] = tensor->dtype == kNoDtype && own.tensors[i].is_optional() ? nullptr : tensor;
    }
    for (size_t i = 0; i < args.scalar_count; ++i)
      call.scalars[i].real = (&non_null(args.scalars, "scalars"))[i];
    require_options(call, kCommonOptions);
  };
  return with_call<kFirstArgsSize>(*op, runtime, given, fill, body);
}

}  // namespace
}  // namespace kjit::user

kj_status kj_template_load(const char* description_path, const kj_template** loaded) {
  return kjit::guarded("kj_template_load", [&] {
    kjit::non_null(loaded, "loaded") = nullptr;
    *loaded = reinterpret_cast<const kj_template*>(
        &kjit::user::load_template(&kjit::non_null(description_path, "description_path")));
  });
}

kj_status kj_template_run(kj_runtime* runtime, const kj_template_args* args) {
  return kjit::user::with_template_call(
      runtime, args,
      [&](const kjit::Op& op, kj_device device, const kjit::Call& call) { runtime->call(op, device, call); });
}

kj_status kj_template_workspace_size(kj_runtime* runtime, const kj_template_args* args, size_t* size) {
  return kjit::user::with_template_call(
      runtime, args, [&](const kjit::Op& op, kj_device device, const kjit::Call& call) {
        kjit::non_null(size, "size") = kjit::Runtime::workspace_size(op, device, call);
      });
}
