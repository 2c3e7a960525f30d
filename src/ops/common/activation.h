// The activations that ops fuse.
#pragma once

#include "ops/common/checks.h"

namespace kjit {

// Indexed by kj_activation.
inline constexpr std::array<std::string_view, 5> kActivationWords{"none", "silu", "relu", "gelu",
                                                                  "gelu_tanh"};

inline int32_t checked_activation(int64_t given) {
  if (given < 0 || given >= std::ssize(kActivationWords)) {
    refuse("activation: {} is not a kj_activation, which run from 0 to {}", given,
           kActivationWords.size() - 1);
  }
  return static_cast<int32_t>(given);
}

}  // namespace kjit
