// Indices and counts in device memory, which may be i32 or i64.
#pragma once

#include "device/integers.h"
#include "dispatch/call.h"

namespace kjit {

inline constexpr DtypeSet kIntegerDtypes{KJ_I32, KJ_I64};

// With the stride of its last axis.
inline kj::IntegerTensor integers_of(const Call& call, size_t operand) {
  const kj_tensor* tensor = call.tensors[operand];
  if (tensor == nullptr) return {};
  return {tensor->data, tensor->strides[tensor->rank - 1], tensor->dtype == KJ_I64};
}

}  // namespace kjit
