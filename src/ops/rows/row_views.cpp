#include "ops/rows/row_views.h"

#include <bit>

#include "core/dtype.h"
#include "core/error.h"
#include "core/tensor.h"

namespace kjit {
namespace {

// AMD counts a grid's axis in threads, in 32 bits.
constexpr uint64_t kMaxBlocksX = uint64_t{1} << 21;

// For the slowest axis in a kernel that has more of them compiled in: the quotient is always zero.
constexpr kj::Divisor kBeyondAnyRow{uint64_t{1} << 63, 1, 63};

// Granlund and Montgomery's multiplier, less its implied top bit.
kj::Divisor divisor_of(uint64_t value) {
  const uint64_t shift = std::bit_width(value - 1);
  const __uint128_t excess = (uint64_t{1} << shift) - value;
  return {value, static_cast<uint64_t>((excess << 64) / value) + 1, shift};
}

}  // namespace

void require_unit_stride(std::string_view name, const kj_tensor& tensor) {
  const int last = tensor.rank - 1;
  if (tensor.strides[last] == 1 || tensor.shape[last] == 1 || element_count(tensor) == 0) return;
  refuse("{}: the last axis has stride {} (shape {}, strides {}), and only 1 is allowed; make it contiguous",
         name, tensor.strides[last], format_extents(shape_of(tensor)), format_extents(strides_of(tensor)));
}

RowViews row_views(const kj_tensor& x, const kj_tensor& out) {
  if (x.rank == 0) refuse("x: it has rank 0, and needs at least the axis to reduce");
  if (!same_shape(x, out)) {
    refuse("out: shape {} is not x's shape {}", format_extents(shape_of(out)), format_extents(shape_of(x)));
  }
  require_unit_stride("x", x);
  require_unit_stride("out", out);

  RowViews views;
  views.cols = x.shape[x.rank - 1];
  const bool empty = element_count(x) == 0;
  auto element_bits = static_cast<uint64_t>(views.cols);
  for (int axis = x.rank - 2; axis >= 0; --axis) {
    views.rows *= x.shape[axis];
    if (empty || x.shape[axis] == 1) continue;
    const int inner = views.outer_dims - 1;
    if (inner >= 0 && x.strides[axis] == views.input.along[inner] * views.extents[inner] &&
        out.strides[axis] == views.output.along[inner] * views.extents[inner]) {
      views.extents[inner] *= x.shape[axis];
      continue;
    }
    if (views.outer_dims == kj::kMaxOuterDims) {
      refuse("x and out: with shape {}, strides {} and {} have more than {} outer strides that do not merge",
             format_extents(shape_of(x)), format_extents(strides_of(x)), format_extents(strides_of(out)),
             kj::kMaxOuterDims);
    }
    views.extents[views.outer_dims] = x.shape[axis];
    views.input.along[views.outer_dims] = x.strides[axis];
    views.output.along[views.outer_dims++] = out.strides[axis];
    element_bits |= static_cast<uint64_t>(x.strides[axis] | out.strides[axis]);
  }
  if (views.cols > kMaxCols || views.rows > kMaxRows) {
    refuse("x: shape {} is past the limit of 2^36 rows of 2^30 columns", format_extents(shape_of(x)));
  }
  views.outer_dims = std::max(views.outer_dims, 1);
  views.address_bits = address_of(x) | address_of(out) | element_bits * dtype_size(x.dtype);
  return views;
}

kj::RowGrid cover_rows(const RowViews& views, int64_t rows_per_block, Launch& launch) {
  const uint64_t blocks =
      rows_per_block == 1 ? views.rows : (views.rows + rows_per_block - 1) / rows_per_block;
  const uint64_t y = (blocks + kMaxBlocksX - 1) / kMaxBlocksX;
  launch.blocks = {static_cast<uint32_t>(y == 1 ? blocks : (blocks + y - 1) / y), static_cast<uint32_t>(y)};

  kj::RowGrid grid{
      static_cast<uint64_t>(views.rows), launch.blocks[0], static_cast<uint32_t>(views.cols), {}};
  for (int dim = 0; dim + 1 < kj::kMaxOuterDims; ++dim) {
    grid.extents[dim] = dim + 1 < views.outer_dims ? divisor_of(views.extents[dim]) : kBeyondAnyRow;
  }
  return grid;
}

}  // namespace kjit
