// The memory order of a tensor that the binding makes.
#pragma once

#include <span>

#include "core/tensor.h"

namespace kjit::python {

enum class AxisOrder : uint8_t {
  row_major,
  channels_last,  // [batch, channels, ...] is NHWC in memory
  heads_inside,   // [batch, heads, tokens, head_dim] is [batch, tokens, heads, head_dim] in memory
};

// With no data. An empty axis counts as 1 in the strides, as in PyTorch.
inline kj_tensor dense_view(kj_dtype dtype, std::span<const int64_t> shape,
                            AxisOrder order = AxisOrder::row_major) {
  kj_tensor view{nullptr, dtype, static_cast<int32_t>(shape.size()), {}, {}};
  uint64_t stride = 1;
  for (int place = view.rank - 1; place >= 0; --place) {
    int axis = place;
    if (order == AxisOrder::channels_last && place > 0) axis = place == view.rank - 1 ? 1 : place + 1;
    if (order == AxisOrder::heads_inside && (place == 1 || place == 2)) axis = 3 - place;
    view.shape[axis] = shape[axis];
    view.strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return view;
}

}  // namespace kjit::python
