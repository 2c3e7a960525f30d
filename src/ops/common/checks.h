// Refusals that many ops share. Every call needs them, so they are inline.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/error.h"
#include "dispatch/checked_call.h"

namespace kjit {

// Or kNoDtype if the call left it out.
inline kj_dtype dtype_of(const Call& call, size_t operand) {
  return call.tensors[operand] == nullptr ? kNoDtype : call.tensors[operand]->dtype;
}

// Refuses an operand that is there and has another dtype than operand `like`.
inline void require_dtype_of(const CheckedCall& checked, size_t operand, size_t like) {
  const auto& tensors = checked.call.tensors;
  if (tensors[operand] == nullptr || tensors[operand]->dtype == tensors[like]->dtype) return;
  refuse("{}: dtype {} is not {}'s dtype {}", checked.operands[operand].name,
         dtype_name(tensors[operand]->dtype), checked.operands[like].name, dtype_name(tensors[like]->dtype));
}

// This and the next pass an operand that the call left out. `axes` names the extents, as in "[batch,
// channels]".
inline void require_shape(const CheckedCall& checked, size_t operand, std::string_view axes,
                          std::span<const int64_t> shape) {
  const kj_tensor* tensor = checked.call.tensors[operand];
  if (tensor == nullptr ||
      std::equal(shape.begin(), shape.end(), tensor->shape, tensor->shape + tensor->rank)) {
    return;
  }
  refuse("{}: shape {} is not {}, which is {}", checked.operands[operand].both_names(),
         format_extents(shape_of(*tensor)), axes, format_extents(shape));
}

inline void require_dense(const CheckedCall& checked, size_t operand) {
  const kj_tensor* tensor = checked.call.tensors[operand];
  if (tensor == nullptr || checked.facts[operand].dense || checked.facts[operand].empty) return;
  refuse("{}: with shape {} and strides {} it is not dense", checked.operands[operand].both_names(),
         format_extents(shape_of(*tensor)), format_extents(strides_of(*tensor)));
}

// For an operand that is there and has an axis.
inline void require_unit_last_stride(const CheckedCall& checked, size_t operand) {
  const kj_tensor& tensor = *checked.call.tensors[operand];
  const int64_t stride = strides_of(tensor).back();
  if (stride == 1 || shape_of(tensor).back() == 1 || checked.facts[operand].empty) return;
  refuse("{}: the last axis has stride {}, and only 1 is allowed; make it contiguous",
         checked.operands[operand].name, stride);
}

// For a scalar that a kernel takes as an f32.
inline void require_finite(std::string_view name, double value) {
  if (!(std::abs(value) <= FLT_MAX)) refuse("{}: {} is not a finite f32 value", name, value);
}

inline void require_eps(double eps, std::string_view name = "eps") {
  if (!(eps >= 0 && eps <= FLT_MAX)) refuse("{}: {} is not a finite f32 value of 0 or more", name, eps);
}

inline void* data_of(const Call& call, size_t operand) {
  return call.tensors[operand] == nullptr ? nullptr : call.tensors[operand]->data;
}

}  // namespace kjit
