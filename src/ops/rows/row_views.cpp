#include "ops/rows/row_views.h"

#include <bit>

#include "core/error.h"
#include "core/tensor.h"

namespace kjit {
namespace {

int64_t last_extent(const kj_tensor& tensor) { return tensor.rank == 0 ? -1 : tensor.shape[tensor.rank - 1]; }

bool broadcasts_to(const kj_tensor& tensor, const kj_tensor& first) {
  if (tensor.rank > first.rank || last_extent(tensor) != last_extent(first)) return false;
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
    if (tensor.shape[axis] != 1 && tensor.shape[axis] != first.shape[axis + first.rank - tensor.rank]) {
      return false;
    }
  }
  return true;
}

bool has_outer_axes_of(const kj_tensor& tensor, const kj_tensor& first) {
  return tensor.rank + 1 >= first.rank && std::equal(first.shape, first.shape + first.rank - 1, tensor.shape);
}

void check_per_row(std::string_view name, const kj_tensor& tensor, std::string_view first_name,
                   const kj_tensor& first) {
  const auto outer = shape_of(first).first(first.rank - 1);
  int64_t rows = 1;
  for (const int64_t extent : outer) rows *= extent;
  if (element_count(tensor) != rows || (tensor.rank != 1 && !has_outer_axes_of(tensor, first))) {
    refuse("{}: shape {} is not {} or [{}], one value for each row of {}", name, shape_text(tensor),
           format_extents(outer), rows, first_name);
  }
  if (!check_view(name, tensor).dense) {
    refuse("{}: strides {} leave gaps, and it must be dense", name, format_extents(strides_of(tensor)));
  }
}

void check_role(RowRole role, std::string_view name, const kj_tensor& tensor, std::string_view first_name,
                const kj_tensor& first) {
  const int64_t cols = last_extent(first);
  if (role >= RowRole::per_row) {
    if (role == RowRole::single) {
      if (element_count(tensor) != 1) refuse("{}: shape {} is not one element", name, shape_text(tensor));
      return;
    }
    if (role == RowRole::per_row) check_per_row(name, tensor, first_name, first);
    if (role == RowRole::groups && (tensor.rank > first.rank || !has_outer_axes_of(tensor, first))) {
      refuse("{}: shape {} does not start with {}'s rows, {}", name, shape_text(tensor), first_name,
             format_extents(shape_of(first).first(first.rank - 1)));
    }
    if (cols == 0 && element_count(tensor) > 0) {
      refuse("{}: the rows of {} are empty, so they have none", name, first_name);
    }
    return;
  }

  if (role == RowRole::stream && !same_shape(tensor, first)) {
    refuse("{}: shape {} is not {}'s shape {}", name, shape_text(tensor), first_name, shape_text(first));
  }
  if (role == RowRole::broadcast && !broadcasts_to(tensor, first)) {
    refuse(
        "{}: shape {} is not [{}], one value for each column of {}, or a shape that ends so and broadcasts "
        "to {}",
        name, shape_text(tensor), cols, first_name, shape_text(first));
  }
  if (role == RowRole::per_column && (tensor.rank != 1 || tensor.shape[0] != cols)) {
    refuse("{}: shape {} is not [{}], one value for each column of {}", name, shape_text(tensor), cols,
           first_name);
  }
  if (const int64_t stride = tensor.strides[tensor.rank - 1];
      stride != 1 && cols != 1 && element_count(tensor) != 0) {
    refuse(
        "{}: the last axis has stride {} (shape {}, strides {}), and only 1 is allowed; make it contiguous",
        name, stride, shape_text(tensor), format_extents(strides_of(tensor)));
  }
}

// Along an axis of the first tensor, which is `from_last` axes before its last.
int64_t stride_along(const kj_tensor& tensor, RowRole role, int axis, int from_last) {
  const int own = role == RowRole::broadcast ? tensor.rank - 1 - from_last : axis;
  return own < 0 || tensor.shape[own] == 1 ? 0 : tensor.strides[own];
}

[[noreturn]] void refuse_strides(const CheckedCall& checked, uint32_t with_rows) {
  const auto& tensors = checked.call.tensors;
  std::vector<std::string> strides;
  for_each_bit(with_rows, [&](int i) {
    strides.push_back(format("{} {}", checked.operands[i].name, format_extents(strides_of(*tensors[i]))));
  });
  refuse("{}: with shape {}, the strides ({}) leave more than {} outer axes that do not merge",
         checked.operands[0].name, shape_text(*tensors[0]), join(strides), kj::kMaxOuterDims);
}

// Sets the strides of the tensors in `with_rows`, and the views' rows and outer axes.
void merge_outer_axes(const CheckedCall& checked, const RowRole* roles, uint32_t with_rows,
                      const RowArrays& arrays, RowViews& views) {
  const auto& tensors = checked.call.tensors;
  const kj_tensor& first = *tensors[0];
  const auto merged = [&](int i, int dim) -> kj::i64& {
    return dim == 0 ? arrays.tensors[i].stride : arrays.slower_strides[i][dim - 1];
  };

  int64_t merged_extent = 1;
  for (int axis = first.rank - 2; axis >= 0; --axis) {
    const int64_t extent = first.shape[axis];
    views.rows *= extent;
    if (extent == 1 || checked.facts[0].empty) continue;
    const auto stride_of = [&](int i) {
      return stride_along(*tensors[i], roles[i], axis, first.rank - 1 - axis);
    };
    const int inner = views.outer_dims - 1;
    bool merges = inner >= 0;
    for_each_bit(merges ? with_rows : 0U, [&](int i) {
      merges &= stride_of(i) == static_cast<__int128_t>(merged(i, inner)) * merged_extent;
    });
    if (!merges) {
      if (views.outer_dims == kj::kMaxOuterDims) refuse_strides(checked, with_rows);
      if (inner >= 0) arrays.extents[inner] = divisor_of(std::exchange(merged_extent, 1));
      for_each_bit(with_rows, [&](int i) { merged(i, views.outer_dims) = stride_of(i); });
      ++views.outer_dims;
    }
    merged_extent *= extent;
  }
  views.outer_dims = std::max(views.outer_dims, 1);
}

// A tensor that is aligned for the widest access limits nothing, whatever its element size.
uint64_t misaligning_elements(const kj_tensor& tensor, uint64_t strides) {
  const int shift = static_cast<int>(dtype_size(tensor.dtype) / 2);
  return (address_of(tensor) | strides << shift) % kWidestAccess >> shift;
}

[[gnu::noinline]] RowViews view_any_rows(const CheckedCall& checked, const RowRole* roles,
                                         const RowArrays& arrays) {
  const auto& tensors = checked.call.tensors;
  const kj_tensor& first = *tensors[0];
  if (first.rank == 0) {
    refuse("{}: it has rank 0, and needs at least the axis to reduce", checked.operands[0].name);
  }
  uint32_t with_rows = 0;
  uint32_t in_vectors = 0;
  for_each_bit(arrays.present, [&](int i) {
    const RowRole role = roles[i];
    check_role(role, checked.operands[i].name, *tensors[i], checked.operands[0].name, first);
    if (role <= RowRole::per_column) in_vectors |= 1U << i;
    if (role == RowRole::groups || (role <= RowRole::broadcast && tensors[i]->rank > 1)) with_rows |= 1U << i;
    std::fill_n(arrays.slower_strides[i], kj::kMaxOuterDims - 1, 0);
  });

  RowViews views{.cols = last_extent(first)};
  merge_outer_axes(checked, roles, with_rows, arrays, views);
  if (views.cols > kMaxCols || views.rows > kMaxRows) {
    refuse("{}: shape {} is past the limit of 2^36 rows of 2^30 columns", checked.operands[0].name,
           shape_text(first));
  }

  auto element_bits = static_cast<uint64_t>(views.cols);
  for_each_bit(in_vectors, [&](int i) {
    const auto strides = static_cast<uint64_t>(arrays.tensors[i].stride | arrays.slower_strides[i][0] |
                                               arrays.slower_strides[i][1]);
    element_bits |= misaligning_elements(*tensors[i], strides);
    if (strides != 0) views.varying |= 1U << i;
  });
  views.align = alignment_of(element_bits * dtype_size(first.dtype));
  return views;
}

}  // namespace

// Most calls have only dense tensors, of the first one's shape or of one row's. Those need no merging.
[[gnu::hot]] RowViews view_rows(const CheckedCall& checked, const RowRole* roles, const RowArrays& arrays) {
  std::fill_n(arrays.extents, kj::kMaxOuterDims - 1, kEndlessAxis);
  const kj_tensor& first = *checked.call.tensors[0];
  RowViews views{.cols = last_extent(first), .outer_dims = 1};
#pragma GCC unroll 1
  for (int axis = 0; axis + 1 < first.rank; ++axis) views.rows *= first.shape[axis];
  if (first.rank == 0 || views.cols > kMaxCols || views.rows > kMaxRows) {
    return view_any_rows(checked, roles, arrays);
  }

  auto element_bits = static_cast<uint64_t>(views.cols);
  uint32_t streams = 0;
  for (uint32_t left = arrays.present; left != 0; left &= left - 1) {
    const int i = std::countr_zero(left);
    const kj_tensor& tensor = *checked.call.tensors[i];
    const bool streamed = roles[i] == RowRole::stream;
    const bool fits =
        streamed ? i == 0 || same_shape(tensor, first)
                 : roles[i] <= RowRole::per_column && tensor.rank == 1 && tensor.shape[0] == views.cols;
    if (!fits || !checked.facts[i].dense) return view_any_rows(checked, roles, arrays);
    streams |= static_cast<uint32_t>(streamed) << i;
    element_bits |= misaligning_elements(tensor, 0);
    std::fill_n(arrays.slower_strides[i], kj::kMaxOuterDims - 1, 0);
  }
  for_each_bit(streams, [&](int i) { arrays.tensors[i].stride = views.cols; });
  views.align = alignment_of(element_bits * dtype_size(first.dtype));
  views.varying = streams;
  return views;
}

}  // namespace kjit
