#include "core/tensor.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"

namespace kjit {

void check_view(std::string_view name, const kj_tensor& tensor) {
  if (!is_dtype(tensor.dtype)) refuse("{}: dtype {} is not KJ_F32, KJ_F16 or KJ_BF16", name, tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > KJ_MAX_RANK) {
    refuse("{}: rank {} is not between 0 and {}", name, tensor.rank, KJ_MAX_RANK);
  }
  int64_t count = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int64_t extent = tensor.shape[axis];
    if (extent < 0) refuse("{}: shape {} has a negative extent", name, format_extents(shape_of(tensor)));
    if (extent <= 1) continue;
    int64_t reach = 0;
    if (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements ||
        __builtin_mul_overflow(tensor.strides[axis], extent, &reach) || reach > kMaxElements ||
        reach < -kMaxElements) {
      refuse("{}: shape {} with strides {} spans more than 2^48 elements", name,
             format_extents(shape_of(tensor)), format_extents(strides_of(tensor)));
    }
  }
}

bool same_shape(const kj_tensor& a, const kj_tensor& b) {
  if (a.rank != b.rank) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
  }
  return true;
}

bool is_dense(const kj_tensor& tensor) {
  int64_t expected = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != expected) return element_count(tensor) == 0;
    expected *= tensor.shape[axis];
  }
  return true;
}

std::string format_extents(std::span<const int64_t> extents) { return format("[{}]", join(extents)); }

}  // namespace kjit
