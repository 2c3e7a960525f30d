// Questions about tensor views. All but check_view take a view that has passed it.
#pragma once

#include <kernjit/kernjit.h>

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "core/dtype.h"

namespace kjit {

// Far past any memory, and small enough that byte offsets cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// The bytes from a view's lowest element to the end of its highest.
struct Footprint {
  uintptr_t begin;
  uintptr_t end;

  [[nodiscard]] bool meets(const Footprint& other) const { return begin < other.end && other.begin < end; }
};

struct ViewFacts {
  Footprint bytes;
  bool empty;
  bool dense;  // and in row-major order
};

ViewFacts check_any_view(std::string_view name, const kj_tensor& tensor);

// Refuses a bad dtype or rank, a negative extent, and sizes or strides past kMaxElements.
// Every call asks this of every tensor, so the usual answer, a dense one with elements, is found inline.
inline ViewFacts check_view(std::string_view name, const kj_tensor& tensor) {
  if (!is_dtype(tensor.dtype) || tensor.rank < 0 || tensor.rank > KJ_MAX_RANK) {
    return check_any_view(name, tensor);
  }
  int64_t count = 1;
#pragma GCC unroll 1
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    const int64_t extent = tensor.shape[axis];
    if (tensor.strides[axis] != count || extent < 1 || __builtin_mul_overflow(count, extent, &count)) {
      return check_any_view(name, tensor);
    }
  }
  if (count > kMaxElements) return check_any_view(name, tensor);
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  return {{address, address + count * dtype_size(tensor.dtype)}, false, true};
}

inline std::span<const int64_t> shape_of(const kj_tensor& tensor) {
  return {tensor.shape, size_t(tensor.rank)};
}
inline std::span<const int64_t> strides_of(const kj_tensor& tensor) {
  return {tensor.strides, size_t(tensor.rank)};
}
inline uintptr_t address_of(const kj_tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); }

inline int64_t element_count(const kj_tensor& tensor) {
  int64_t count = 1;
  for (const int64_t extent : shape_of(tensor)) count *= extent;
  return count;
}

inline bool same_shape(const kj_tensor& a, const kj_tensor& b) {
  if (a.rank != b.rank) return false;
#pragma GCC unroll 1
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
  }
  return true;
}

// "[4, 4096]"
std::string format_extents(std::span<const int64_t> extents);
inline std::string shape_text(const kj_tensor& tensor) { return format_extents(shape_of(tensor)); }

// Calls visit(offset) for each element in row-major order. Offsets count elements from `data`.
template <class Visit>
void for_each_offset(const kj_tensor& tensor, Visit visit) {
  std::array<int64_t, KJ_MAX_RANK> index{};
  int64_t offset = 0;
  for (int64_t left = element_count(tensor); left > 0; --left) {
    visit(offset);
    for (int axis = tensor.rank - 1; axis >= 0; --axis) {
      offset += tensor.strides[axis];
      if (++index[axis] < tensor.shape[axis]) break;
      offset -= index[axis] * tensor.strides[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace kjit
