// The arguments of every row kernel. The library includes this too, to fill them in.
#pragma once

#include "device/divisor.h"

namespace kj {

// The most axes that rows may be spread over, once adjacent ones are merged. They count from the fastest.
inline constexpr int kMaxOuterDims = 3;

struct RowTensor {
  void* data;
  i64 stride;  // between rows along the fastest outer axis, in elements
};

using SlowerStrides = i64[kMaxOuterDims - 1];

// No one axis of a grid holds every count, so group x * count + y - spare goes to block (x, y).
struct Lines {
  u16 count;
  u16 spare;
};

// What a plain kernel reads comes first, in one line of the constant cache.
template <int kTensors>
struct RowArgs {
  Lines lines;
  float scalar;  // the op's first: eps, or a scale
  RowTensor tensors[kTensors];
  u64 rows;
  u32 cols;
  float second_scalar;
  i64 inner_stride;  // of the one tensor whose last axis may have any
  void* workspace;
  u64 blocks;  // of a kernel whose blocks take rows in turn
  Divisor extents[kMaxOuterDims - 1];
  SlowerStrides slower_strides[kTensors];
};

}  // namespace kj
