// Quantization: values are divided by a scale here, and saturate when they are rounded to their type.
#pragma once

#include "device/reduce.h"
#include "device/vector.h"
#include "epilogue/quantization.h"

namespace kj {

// The largest magnitude, as a Partial of device/reduce.h.
struct Amax {
  float magnitude;

  static KJ_DEVICE Amax empty() { return {}; }
  KJ_DEVICE void absorb(const Amax& other) { magnitude = max_or_nan(magnitude, other.magnitude); }
  KJ_DEVICE void extend(const Amax& other) { absorb(other); }

  template <int N>
  KJ_DEVICE void add(const Floats<N>& values, int /*nth*/ = 0) {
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

// Where a row's scales come from, and where those of its groups go.
struct RowScales {
  float fixed;
  float amax;
  float* of_groups;
  i64 group_stride;
};

// N columns of a row from `col` on, which this lane stores if they are `held`. The whole wave must call it.
template <class T, int kQuantization, int N>
KJ_DEVICE void quantize_columns(Floats<N>& y, u32 col, bool held, const RowScales& scales) {
  constexpr int kGroup = kScaleGroup<kQuantization>;
  float scale = kQuantization == kStatic ? scales.fixed : dynamic_scale<T>(scales.amax);
  if constexpr (kGroup != 0) {
    scale = group_scale<T, kGroup>(y);
    if (held && col % kGroup == 0) scales.of_groups[col / kGroup * scales.group_stride] = scale;
  }
  quantize(y, scale);
}

}  // namespace epilogue
}  // namespace kj
