#include "core/tensor.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"

namespace kjit {

void refuse_view(std::string_view name, const kj_tensor& tensor) {
  if (!is_dtype(tensor.dtype))
    refuse("{}: dtype {} is not KJ_F32, KJ_F16, KJ_BF16 or another kj_dtype", name, tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > KJ_MAX_RANK)
    refuse("{}: rank {} is not between 0 and {}", name, tensor.rank, KJ_MAX_RANK);
  const std::string shape = format_extents(shape_of(tensor));
  if (*std::min_element(tensor.shape, tensor.shape + tensor.rank) < 0)
    refuse("{}: shape {} has a negative extent", name, shape);
  refuse("{}: shape {} with strides {} spans more than 2^48 elements", name, shape,
         format_extents(strides_of(tensor)));
}

std::string format_extents(std::span<const int64_t> extents) { return format("[{}]", join(extents)); }

}  // namespace kjit
