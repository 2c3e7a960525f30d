// Questions about tensor views. All but check_view take a view that has passed it.
#pragma once

#include <kernjit/kernjit.h>

#include <algorithm>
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

[[noreturn]] void refuse_view(std::string_view name, const kj_tensor& tensor);

// Refuses a bad dtype or rank, a negative extent, and sizes or strides past kMaxElements.
// Every call asks this of every tensor, so it is one inline pass.
inline ViewFacts check_view(std::string_view name, const kj_tensor& tensor) {
  if (!is_dtype(tensor.dtype) || tensor.rank < 0 || tensor.rank > KJ_MAX_RANK) refuse_view(name, tensor);
  int64_t count = 1;
  int64_t below = 0;
  int64_t above = 1;
  bool empty = false;
  bool dense = true;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    const int64_t extent = tensor.shape[axis];
    if (extent == 1) continue;
    if (extent == 0) {
      empty = true;
      continue;
    }
    dense &= tensor.strides[axis] == count;
    int64_t reach = 0;
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count) || count > kMaxElements ||
        __builtin_mul_overflow(tensor.strides[axis], extent - 1, &reach) || reach > kMaxElements ||
        reach < -kMaxElements) {
      refuse_view(name, tensor);
    }
    below += std::min<int64_t>(reach, 0);
    above += std::max<int64_t>(reach, 0);
  }
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  const int64_t size = dtype_size(tensor.dtype);
  return {{address + below * size, address + above * size}, empty, dense || empty};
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
  bool same = a.rank == b.rank;
  for (int axis = 0; same && axis < a.rank; ++axis) same = a.shape[axis] == b.shape[axis];
  return same;
}

// "[4, 4096]"
std::string format_extents(std::span<const int64_t> extents);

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
