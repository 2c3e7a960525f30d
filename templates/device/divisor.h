// The library includes this too, to fill one in.
#pragma once

#include "device/types.h"

namespace kj {

// Divides any n < 2^63 by `value` as (multiply_high(n, multiplier) + n) >> shift.
struct Divisor {
  u64 value;
  u64 multiplier;
  u64 shift;
};

}  // namespace kj
