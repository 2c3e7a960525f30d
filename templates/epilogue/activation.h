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

// Users' templates see namespace kj, and may have functions of these names.
namespace epilogue {

// Not a maximum, which would turn NaN into 0.
KJ_DEVICE float relu(float x) { return x < 0 ? 0.0F : x; }

// The normal distribution's tail past |x| is t P(t) exp(-x^2 / 2). P interpolates it at Chebyshev's nodes,
// within 1.3e-7. That error is relative, where 1 + erf(x) would cancel for negative x.
KJ_DEVICE float gelu(float x) {
  constexpr float kP[] = {-0.066258364F, 0.22107270F, -0.16316144F, 0.19512415F,
                          0.027536109F,  0.10011767F, 0.091983259F, 0.093585855F};
  const float t = approximate_reciprocal(fma(15.0F / 64, absolute(x), 1.0F));
  float tail = kP[0];
  KJ_UNROLL
  for (int i = 1; i < 8; ++i) tail = fma(tail, t, kP[i]);
  tail *= t * power_of_two(-0.5F * kLog2OfE * x * x);
  return x * (x < 0 ? tail : 1.0F - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
KJ_DEVICE float gelu_tanh(float x) {
  constexpr float kSlope = -1.5957691F * kLog2OfE;  // sqrt(8 / pi)
  return x * approximate_reciprocal(1.0F + power_of_two(x * fma(0.044715F * kSlope, x * x, kSlope)));
}

// The values of kj_activation.
enum Activation { kNoActivation, kSilu, kRelu, kGelu, kGeluTanh };

template <int kActivation>
KJ_DEVICE float activation(float x) {
  static_assert(kActivation <= kGeluTanh, "this activation has no device code");
  if (kActivation == kSilu) return silu(x);
  if (kActivation == kRelu) return relu(x);
  if (kActivation == kGelu) return gelu(x);
  return kActivation == kGeluTanh ? gelu_tanh(x) : x;
}

}  // namespace epilogue
}  // namespace kj
