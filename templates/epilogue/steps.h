// The steps that ops apply to their f32 results before the one rounding. Each op has its own order.
#pragma once

#include "epilogue/activation.h"

namespace kj::epilogue {

// A bias or a residual.
template <int N>
KJ_DEVICE void add(Floats<N>& y, const Floats<N>& addend) {
  KJ_UNROLL
  for (int i = 0; i < N; ++i) y[i] += addend[i];
}

// A gate or a scale for each element.
template <int N>
KJ_DEVICE void multiply(Floats<N>& y, const Floats<N>& factor) {
  KJ_UNROLL
  for (int i = 0; i < N; ++i) y[i] *= factor[i];
}

// y = y * (offset + factor) + addend, without whichever tensor is absent.
template <bool kOffset, int N, class Factor, class Addend>
KJ_DEVICE void affine(Floats<N>& y, const Vector<Factor, N>& factor, float offset,
                      const Vector<Addend, N>& addend) {
  const Floats<N> factors = factor.floats();
  const Floats<N> addends = addend.floats();
  KJ_UNROLL
  for (int i = 0; i < N; ++i) {
    const float times = !kPresent<Factor> ? 1.0F : kOffset ? offset + factors[i] : factors[i];
    y[i] = kPresent<Addend> ? fma(y[i], times, addends[i]) : y[i] * times;
  }
}

template <int kActivation, int N>
KJ_DEVICE void activate(Floats<N>& y) {
  KJ_UNROLL
  for (float& value : y.at) value = activation<kActivation>(value);
}

// y *= activation(gate), unless the gate is absent.
template <int kActivation, int N, class Gate>
KJ_DEVICE void gate(Floats<N>& y, const Vector<Gate, N>& gate) {
  if constexpr (kPresent<Gate>) {
    const Floats<N> gates = gate.floats();
    KJ_UNROLL
    for (int i = 0; i < N; ++i) y[i] *= activation<kActivation>(gates[i]);
  }
}

}  // namespace kj::epilogue
