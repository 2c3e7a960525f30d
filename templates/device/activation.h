// Activations that kernels fuse.
#pragma once

#include "device/types.h"

namespace kj {

KJ_DEVICE float silu(float x) { return x * approximate_reciprocal(1.0F + exponential(-x)); }

}  // namespace kj
