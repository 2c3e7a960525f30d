// Activations that kernels fuse.
#pragma once

#include "device/vector.h"

namespace kj {

KJ_DEVICE float silu(float x) { return x * approximate_reciprocal(1.0F + exponential(-x)); }

// For a result that will be rounded to T. The error is relative, so a soft cap of any size may multiply it:
// 3e-7 for f32, 3e-5 for f16, and for bf16 11 bits at half the cost.
template <class T>
KJ_DEVICE float hyperbolic_tangent(float x) {
#ifdef KJ_HARDWARE_TANH
  if (kSame<T, bf16>) return approximate_tanh(x);
#endif
  const float far = fma(-2.0F, approximate_reciprocal(1.0F + power_of_two(2.0F * kLog2OfE * x)), 1.0F);
  if constexpr (!kSame<T, f32>) return absolute(x) < 0x1p-7F ? x : far;

  // That formula cancels near zero, where Taylor's series does not.
  constexpr float kSeries[] = {-1382.0F / 155925, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3};
  float near = 0;
  KJ_UNROLL
  for (const float coefficient : kSeries) near = (near + coefficient) * (x * x);
  return absolute(x) < 0.4F ? fma(near, x, x) : far;
}

namespace epilogue {

// The values of kj_activation.
enum Activation { kNoActivation, kSilu };

template <int kActivation>
KJ_DEVICE float activation(float x) {
  static_assert(kActivation == kNoActivation || kActivation == kSilu, "this activation has no device code");
  return kActivation == kSilu ? silu(x) : x;
}

}  // namespace epilogue
}  // namespace kj
