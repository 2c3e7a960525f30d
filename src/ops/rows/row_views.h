// A call's tensors seen as rows along their last axis, and the kernel arguments that describe them.
#pragma once

#include "ops/common/fields.h"
#include "rows/layout.h"

namespace kjit {

// A kernel counts columns in 32 bits, with room to run a tile past the end.
inline constexpr int64_t kMaxCols = int64_t{1} << 30;
// What a grid holds on both vendors. No GPU has the memory for more.
inline constexpr int64_t kMaxRows = int64_t{1} << 36;

// How an operand lies against the first one, which gives the rows.
enum class RowRole : uint8_t {
  stream,      // the same shape
  broadcast,   // the same columns, and outer axes that broadcast to the rows
  per_column,  // [cols]
  per_row,     // f32 and dense, with one value for each row
  groups,      // the same outer axes, with any strides, and perhaps a last axis of its own
  single,      // one f32
};

struct RowViews {
  int64_t rows = 1;
  int64_t cols = 0;
  int outer_dims = 0;  // once they are merged wherever every tensor allows it
  // Up to kWidestAccess: every row starts and ends on as many elements as make this many bytes of the first.
  int32_t align = kWidestAccess;
  uint32_t varying = 0;  // a bit for each tensor that is not the same for every row
};

// The arrays of a kj::RowArgs of any size.
struct RowArrays {
  kj::RowTensor* tensors;
  kj::SlowerStrides* slower_strides;
  kj::Divisor* extents;
  uint32_t present;  // a bit for each of those tensors that the call has
};

RowViews view_rows(const CheckedCall& checked, const RowRole* roles, const RowArrays& arrays);

// Refuses, by name, a tensor that does not fit its role, and layouts that the row kernels cannot walk.
// Sets all of `args` that a kernel reads, with the grid and the op's scalars as zeros.
template <int kTensors>
RowViews view_rows(const CheckedCall& checked, const std::array<RowRole, size_t{kTensors}>& roles,
                   kj::RowArgs<kTensors>& args) {
#pragma GCC unroll 16  // as a loop it becomes a `rep stos`, which takes longer to start than all this work
  for (int i = 0; i < kTensors; ++i) {
    args.tensors[i] = {checked.call.tensors[i] == nullptr ? nullptr : checked.call.tensors[i]->data, 0};
  }
  const RowViews views =
      view_rows(checked, roles.data(),
                {args.tensors, args.slower_strides, args.extents, checked.present & ((1U << kTensors) - 1)});
  args.lines = {};
  args.scalar = args.second_scalar = 0;
  args.rows = views.rows;
  args.cols = static_cast<uint32_t>(views.cols);
  args.inner_stride = 0;
  args.workspace = checked.call.workspace;
  args.blocks = 0;
  return views;
}

}  // namespace kjit
