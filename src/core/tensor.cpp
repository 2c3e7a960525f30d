#include "core/tensor.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"

namespace kjit {

ViewFacts check_any_view(std::string_view name, const kj_tensor& tensor) {
  if (!is_dtype(tensor.dtype)) {
    refuse("{}: dtype {} is not KJ_F32, KJ_F16, KJ_BF16 or another kj_dtype", name, tensor.dtype);
  }
  if (tensor.rank < 0 || tensor.rank > KJ_MAX_RANK) {
    refuse("{}: rank {} is not between 0 and {}", name, tensor.rank, KJ_MAX_RANK);
  }
  const int64_t size = dtype_size(tensor.dtype);
  ViewFacts facts{{address_of(tensor), address_of(tensor) + size}, false, true};
  int64_t count = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    const int64_t extent = tensor.shape[axis];
    if (extent < 0) refuse("{}: shape {} has a negative extent", name, format_extents(shape_of(tensor)));
    facts.empty |= extent == 0;
    if (extent <= 1) continue;
    facts.dense &= tensor.strides[axis] == count;
    int64_t reach = 0;
    if (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements ||
        __builtin_mul_overflow(tensor.strides[axis], extent - 1, &reach) || reach > kMaxElements ||
        reach < -kMaxElements) {
      refuse("{}: shape {} with strides {} spans more than 2^48 elements", name,
             format_extents(shape_of(tensor)), format_extents(strides_of(tensor)));
    }
    (reach < 0 ? facts.bytes.begin : facts.bytes.end) += reach * size;
  }
  facts.dense |= facts.empty;
  return facts;
}

std::string format_extents(std::span<const int64_t> extents) { return format("[{}]", join(extents)); }

}  // namespace kjit
