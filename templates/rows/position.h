// From a block's number to its row's place in each tensor.
#pragma once

#include "rows/layout.h"

namespace kj {

KJ_DEVICE u64 block_number(const RowGrid& grid) { return u64{block_y()} * grid.blocks_x + block_x(); }

template <int kOuterDims>
class RowPosition {
 public:
  KJ_DEVICE RowPosition(const RowGrid& grid, u64 row) {
    KJ_UNROLL
    for (int dim = 0; dim + 1 < kOuterDims; ++dim) {
      const Divisor& extent = grid.extents[dim];
      const u64 quotient = (multiply_high(row, extent.multiplier) + row) >> extent.shift;
      index_[dim] = static_cast<i64>(row - quotient * extent.value);
      row = quotient;
    }
    index_[kOuterDims - 1] = static_cast<i64>(row);
  }

  template <class T>
  KJ_DEVICE T* in(T* tensor, const RowStrides& strides) const {
    i64 offset = 0;
    KJ_UNROLL
    for (int dim = 0; dim < kOuterDims; ++dim) offset += index_[dim] * strides.along[dim];
    return tensor + offset;
  }

 private:
  i64 index_[kOuterDims];
};

}  // namespace kj
