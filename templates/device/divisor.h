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

// Divides any n < 2^31 as n * multiplier >> shift. A real division is some twenty instructions, most of which
// wait for the one before.
struct Reciprocal32 {
  u32 multiplier;
  u32 shift;
};

constexpr Reciprocal32 reciprocal32(u32 divisor) {
  if (divisor == 0) return {};
  u32 shift = 31;
  for (u32 rest = divisor - 1; rest != 0; rest /= 2) ++shift;
  return {static_cast<u32>((u64{1} << shift) / divisor + 1), shift};
}

// A u32 that keeps its reciprocal.
class Divisor32 {
 public:
  Divisor32() = default;
  constexpr Divisor32(u32 value) : value_(value), reciprocal_(reciprocal32(value)) {}
  constexpr operator u32() const { return value_; }

  [[nodiscard]] constexpr Reciprocal32 reciprocal() const { return reciprocal_; }

 private:
  u32 value_;
  Reciprocal32 reciprocal_;
};

}  // namespace kj
