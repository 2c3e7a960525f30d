// How a kernel finds its row. The library includes this too, to fill in the arguments.
#pragma once

#include "device/types.h"

namespace kj {

// The most axes that rows may be spread over, once adjacent ones are merged.
inline constexpr int kMaxOuterDims = 3;

// Divides any n < 2^63 by `value` as (multiply_high(n, multiplier) + n) >> shift.
struct Divisor {
  u64 value;
  u64 multiplier;
  u64 shift;
};

// The rows of a call. Outer axes are numbered from the fastest.
struct RowGrid {
  u64 rows;
  u32 blocks_x;  // blocks are numbered y * blocks_x + x, since neither axis alone holds every count
  u32 cols;
  Divisor extents[kMaxOuterDims - 1];
};

// One tensor's distance between rows along each outer axis, in elements.
struct RowStrides {
  i64 along[kMaxOuterDims];
};

}  // namespace kj
