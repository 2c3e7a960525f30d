// The two functions that each op has in the C ABI, written once from its schema.
#pragma once

#include "capi/boundary.h"

namespace kjit {

[[noreturn, gnu::cold]] void refuse_options(kj_options others);

inline void require_options(const Call& call, kj_options allowed) {
  if (const kj_options others = call.options & ~allowed; others != 0) refuse_options(others);
}

// For each slot of a Call's tensors, or of its scalars: the offset of the member that fills it, or 0.
template <size_t kSlots>
constexpr std::array<size_t, kSlots> slot_offsets(const Schema& schema, bool of_tensors) {
  std::array<size_t, kSlots> offsets{};
  for (const Argument& row : schema.arguments) {
    if (row.slot == kNoSlot || row.has_operands() != of_tensors) continue;
    for (size_t i = 0; i < row.count(); ++i) offsets[row.slot + i] = row.offset + i * sizeof(Scalar);
  }
  return offsets;
}

// The offsets are constants, so this unrolls to one move for each slot.
template <size_t kSlots, class Slot>
[[gnu::always_inline]] inline void gather_slots(const void* args, const std::array<size_t, kSlots>& offsets,
                                                Slot* slots) {
  static_assert(sizeof(void*) == sizeof(Scalar));
#pragma GCC unroll 32
  for (size_t i = 0; i < kSlots; ++i) {
    Slot value{};
    if (offsets[i] != 0)
      std::memcpy(static_cast<void*>(&value), static_cast<const std::byte*>(args) + offsets[i],
                  sizeof(Scalar));
    slots[i] = value;
  }
}

// Sets the op's slots of a Call from its struct.
struct FillFromSchema {
  template <class Args>
  void operator()(const Args& args, Call& call) const {
    static constexpr auto kTensors = slot_offsets<kSchema<Args>.operands.size()>(kSchema<Args>, true);
    static constexpr auto kScalars = slot_offsets<kSchema<Args>.scalar_slots>(kSchema<Args>, false);
    gather_slots(&args, kTensors, call.tensors.data());
    gather_slots(&args, kScalars, call.scalars.data());
  }
};

// `fill` sets a Call's tensors and scalars from the op's argument struct, whose first release had kFirstSize.
template <size_t kFirstSize, class Args, class Fill, class Body>
kj_status with_call(const Op& op, kj_runtime* runtime, const Args* given, Fill fill, Body body) noexcept {
  return guarded(op.name(), [&] {
    non_null(runtime, "runtime");
    Args converted;
    const Args& args = read_struct(given, "args", kFirstSize, converted);
    Call call;
    call.options = args.options;
    call.stream = args.stream;
    call.workspace = args.workspace;
    call.workspace_size = args.workspace_size;
    fill(args, call);
    body(op, args.device, call);
  });
}

template <class Fill, class Args>
kj_status run_op(const Op& op, kj_runtime* runtime, const Args* args) {
  return with_call<kSchema<Args>.first_struct_size>(
      op, runtime, args, Fill(), [&](const Op& /*op*/, kj_device device, const Call& call) {
        require_options(call, kSchema<Args>.options);
        runtime->call(op, device, call);
      });
}

template <class Fill, class Args>
kj_status query_workspace(const Op& op, kj_runtime* runtime, const Args* args, size_t* size) {
  return with_call<kSchema<Args>.first_struct_size>(
      op, runtime, args, Fill(), [&](const Op& /*op*/, kj_device device, const Call& call) {
        require_options(call, kSchema<Args>.options);
        non_null(size, "size") = Runtime::workspace_size(op, device, call);
      });
}

// Fills in a descriptor of prepared weights, as much of it as the caller's release has, but for its data.
template <class Descriptor, class Describe>
void write_descriptor(Descriptor* weights, size_t first_size, Describe describe) {
  const size_t size = non_null(weights, "weights").struct_size;
  check_struct_size("weights", weights, first_size, size);
  Descriptor described = describe();
  described.struct_size = size;
  described.data = weights->data;
  std::memcpy(weights, &described, std::min(size, sizeof described));
}

}  // namespace kjit

// Defines kj_<name> and kj_<name>_workspace_size. `Fill` is FillFromSchema, or a type that does more.
#define KJ_DEFINE_OP(name, Fill)                                                                          \
  [[gnu::hot]] kj_status kj_##name(kj_runtime* runtime, const kj_##name##_args* args) {                   \
    return kjit::run_op<kjit::Fill>(kjit::name##_op(), runtime, args);                                    \
  }                                                                                                       \
  kj_status kj_##name##_workspace_size(kj_runtime* runtime, const kj_##name##_args* args, size_t* size) { \
    return kjit::query_workspace<kjit::Fill>(kjit::name##_op(), runtime, args, size);                     \
  }
