// A tensor of ints whose width is not compiled in. The library includes this too, to fill one in.
#pragma once

#include "device/types.h"

namespace kj {

struct IntegerTensor {
  void* data;  // null if the call has none
  i64 stride;
  bool is_wide;

  [[nodiscard]] constexpr i64 at(i64 offset) const {
    return is_wide ? static_cast<const i64*>(data)[offset] : static_cast<const int*>(data)[offset];
  }
};

}  // namespace kj
