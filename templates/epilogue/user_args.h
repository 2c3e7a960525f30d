// What a call gives its user's epilogue. The library includes this too, to fill it in.
#pragma once

#include "device/divisor.h"
#include "expression/limits.h"

namespace kj::epilogue {

// An op's output is rows of columns, and its rows lie along up to so many axes. They count from the fastest.
inline constexpr int kRowAxes = 3;

// Strides count elements, and are 0 along an axis that the tensor is broadcast over.
struct UserTensor {
  const void* data;
  i64 row_strides[kRowAxes];
  i64 column_stride;
};

struct UserInputs {
  float arguments[kMaxExpressionArguments];
  UserTensor tensors[kMaxExpressionTensors];
  Divisor extents[kRowAxes - 1];  // for an op that knows a row by its number alone
  bool has_packed_pairs;          // in every tensor, columns 2i and 2i + 1 are one aligned access
};

}  // namespace kj::epilogue
