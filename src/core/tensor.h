// Questions about tensor views. All but check_view take a view that has passed it.
#pragma once

#include <kernjit/kernjit.h>

#include <array>
#include <span>
#include <string>
#include <string_view>

namespace kjit {

// Far past any memory, and small enough that byte offsets cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Refuses a bad dtype or rank, a negative extent, and sizes or strides past kMaxElements.
void check_view(std::string_view name, const kj_tensor& tensor);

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

bool same_shape(const kj_tensor& a, const kj_tensor& b);
bool is_dense(const kj_tensor& tensor);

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
