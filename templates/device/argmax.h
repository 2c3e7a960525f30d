// The index with the best score, the first among equals, as a Partial of device/reduce.h.
#pragma once

#include "device/reduce.h"

namespace kj {

struct ArgMax {
  float score;
  u32 index;

  static KJ_DEVICE ArgMax empty() { return {float_from_bits(0xFF800000), ~0U}; }

  // A NaN is never taken.
  KJ_DEVICE void absorb(const ArgMax& other) {
    if (other.score > score || (other.score == score && other.index < index)) *this = other;
  }

  template <int kLanes, bool kEven = false>
  KJ_DEVICE ArgMax across_lanes() const {
    ArgMax own = *this;
    if constexpr (kLanes > 1) {
      own.absorb({exchange<kLanes / 2>(score), bits_of(exchange<kLanes / 2>(float_from_bits(index)))});
      return own.across_lanes<kLanes / 2>();
    }
    return own;
  }
};

}  // namespace kj
