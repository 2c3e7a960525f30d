// Quantization: values are divided by a scale here, and saturate when they are rounded to their type.
#pragma once

#include "device/reduce.h"
#include "device/vector.h"

namespace kj {

// The largest magnitude, as a Partial of device/reduce.h.
struct Amax {
  float magnitude;

  static KJ_DEVICE Amax empty() { return {}; }
  KJ_DEVICE void absorb(const Amax& other) { magnitude = max_or_nan(magnitude, other.magnitude); }

  template <int N>
  KJ_DEVICE void add(const Floats<N>& values) {
    KJ_UNROLL
    for (int i = 0; i < N; ++i) absorb({absolute(values[i])});
  }

  template <int kLanes, bool kEven>
  KJ_DEVICE Amax across_lanes() const {
    return {lane_max<kLanes>(magnitude)};
  }
};

namespace epilogue {

// Takes `amax` to T's largest value.
template <class T>
KJ_DEVICE float dynamic_scale(float amax) {
  return max_or_nan(amax, kSmallestAmax) * (1.0F / kLargest<T>);
}

// Of a group of kGroup columns that lies in neighbouring lanes. The whole wave must call it.
template <class T, int kGroup, int N>
KJ_DEVICE float group_scale(const Floats<N>& y) {
  Amax amax{};
  amax.add(y);
  return dynamic_scale<T>(lane_max<kGroup / N>(amax.magnitude));
}

template <int N>
KJ_DEVICE void quantize(Floats<N>& y, float scale) {
  y = y.times(approximate_reciprocal(scale));
}

}  // namespace epilogue
}  // namespace kj
