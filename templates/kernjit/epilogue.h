// Stable: the steps that the built-in ops apply to their f32 results, in kj::epilogue.
#pragma once

#include "epilogue/steps.h"

namespace kj::epilogue {

// A gate or a scale for each element.
template <int N>
KJ_DEVICE void multiply(Floats<N>& y, const Floats<N>& factor) {
  KJ_UNROLL
  for (int i = 0; i < N; ++i) y[i] *= factor[i];
}

}  // namespace kj::epilogue
