// The ops of the C ABI as data, for front ends that fill any op's struct from its rows.
#pragma once

#include "dispatch/schema.h"

namespace kjit {

// `args` is the op's struct: schema.struct_size bytes that start as an ArgsHeader does.
struct OpEntry {
  const Schema& schema;
  void (*init)(void* args);
  kj_status (*run)(kj_runtime* runtime, const void* args);
  kj_status (*workspace_size)(kj_runtime* runtime, const void* args, size_t* size);
};

// Room for the struct of any op.
inline constexpr size_t kMaxArgsSize = sizeof(ArgsHeader) + sizeof(Scalar) * (kMaxOperands + kMaxScalars);

// In the order of kernjit.h.
std::span<const OpEntry> op_entries();

}  // namespace kjit
