// Tensors seen as rows along their last axis, and the grid of blocks that covers those rows.
#pragma once

#include "dispatch/call.h"
#include "rows/layout.h"

namespace kjit {

// A kernel counts columns in 32 bits, with room to run a tile past the end.
inline constexpr int64_t kMaxCols = int64_t{1} << 30;
// What a grid holds on both vendors. No card has the memory for more.
inline constexpr int64_t kMaxRows = int64_t{1} << 36;
inline constexpr int64_t kWidestAccess = 16;

// An input and an output of one shape, with the outer axes merged wherever both allow it.
struct RowViews {
  int64_t rows = 1;
  int64_t cols = 0;
  int outer_dims = 0;
  std::array<int64_t, kj::kMaxOuterDims> extents{1, 1, 1};  // the fastest first
  kj::RowStrides input{};
  kj::RowStrides output{};
  // The addresses, strides and row length in bytes, or-ed together: its lowest bit is their alignment.
  uint64_t address_bits = 0;
};

// Refuses, by the names "x" and "out", what the row kernels cannot walk.
RowViews row_views(const kj_tensor& x, const kj_tensor& out);

// Refuses a last axis whose elements are not adjacent.
void require_unit_stride(std::string_view name, const kj_tensor& tensor);

constexpr int64_t alignment_of(uint64_t address_bits) {
  address_bits |= kWidestAccess;
  return static_cast<int64_t>(address_bits & -address_bits);
}

// Sets the launch's blocks, and returns what its kernel needs to find its rows.
kj::RowGrid cover_rows(const RowViews& views, int64_t rows_per_block, Launch& launch);

}  // namespace kjit
