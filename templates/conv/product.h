// What every variant of the product shares. Its depth is walked in steps: each tap of a chunk of channels,
// then the next chunk.
#pragma once

#include "conv/output.h"

namespace kj::conv {

template <class Config>
inline constexpr int kTaps = Config::kKernelHeight * Config::kKernelWidth;
template <class Config>
inline constexpr int kPositions =
    Config::kWinograd == 0 ? kTaps<Config> : (Config::kWinograd + 2) * (Config::kWinograd + 2);

// Tensor cores round each sum towards zero, which over a long depth is more than f32's contract allows. So
// a split product moves its sums to others, in plain arithmetic, after this many steps.
inline constexpr int kStepsPerPromotion = 9;

struct Steps {
  int begin;
  int end;
};

KJ_DEVICE Steps share_of(u32 count, u32 split, u32 splits) {
  const auto border = [&](u32 nth) {
    return static_cast<int>(nth * (count / splits) + lesser(nth, count % splits));
  };
  return {border(split), border(split + 1)};
}

template <int N>
KJ_DEVICE void move_sums(float (&to)[N], float (&from)[N]) {
  KJ_UNROLL
  for (int i = 0; i < N; ++i) {
    to[i] += from[i];
    from[i] = 0;
  }
}

// multiply(left, right) for the 32-byte columns of kColumns that meet. Two low halves add nothing that
// counts.
template <bool kBf16x3, int kColumns, class Multiply>
KJ_DEVICE void for_each_pairing(Multiply multiply) {
  KJ_UNROLL
  for (int column = 0; column < kColumns; ++column) {
    const int high = kBf16x3 ? column / 2 * 2 : column;
    multiply(column, high);
    if (kBf16x3 && column == high) multiply(column, high + 1);
  }
}

}  // namespace kj::conv
