// Activations that kernels fuse.
#pragma once

#include "device/types.h"

namespace kj {

KJ_DEVICE float silu(float x) { return x * approximate_reciprocal(1.0F + exponential(-x)); }

// For a result that will be rounded to T. It is good to 1e-7, or for bf16 to 11 bits at half the cost.
template <class T>
KJ_DEVICE float hyperbolic_tangent(float x) {
#ifdef KJ_HARDWARE_TANH
  if (kSame<T, bf16>) return approximate_tanh(x);
#endif
  return fma(-2.0F, approximate_reciprocal(1.0F + power_of_two(2.0F * kLog2OfE * x)), 1.0F);
}

}  // namespace kj
