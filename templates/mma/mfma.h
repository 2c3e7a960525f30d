// MFMA, the matrix instruction of CDNA 2 (gfx90a), 3 (gfx942) and 4 (gfx950). amd.h makes an atom of it.
#pragma once

#include "mma/amd.h"

namespace kj::mma {

template <int kGeneration>
struct Mfma {
  using Layout = M16N16<64>;
  static constexpr bool kReplicatesK = false;

  static KJ_DEVICE constexpr int group_of(int row) { return row / 4; }
  static KJ_DEVICE constexpr int slot_of(int row) { return row % 4; }

  template <class T>
  static KJ_DEVICE constexpr int words(int at_hand) {
    if (sizeof(T) == 4) return 1;
    return kGeneration == 4 && sizeof(T) == 2 && at_hand % 4 == 0 ? 4 : 2;
  }

#ifdef __AMDGCN__
  // fp8 is e4m3fnuz on CDNA 3, and e4m3fn on CDNA 4.
  template <class T, class Words, class Sums>
  static KJ_DEVICE Sums issue(Words a, Words b, Sums c) {
#define KJ_MFMA(name, ...) \
  __builtin_amdgcn_mfma_f32_16x16x##name(bits_as<__VA_ARGS__>(a), bits_as<__VA_ARGS__>(b), c, 0, 0, 0)
    if constexpr (sizeof(T) == 4) {
      return KJ_MFMA(4f32, float);
    } else if constexpr (sizeof(T) == 1) {
      return KJ_MFMA(32_fp8_fp8, long);
    } else if constexpr (sizeof(Words) == 8 && kSame<T, f16>) {
      return KJ_MFMA(16f16, Lanes<_Float16, 4>);
    } else if constexpr (sizeof(Words) == 8) {
      return KJ_MFMA(16bf16_1k, Lanes<short, 4>);
    } else if constexpr (kSame<T, f16>) {
      return KJ_MFMA(32_f16, Lanes<_Float16, 8>);
    } else {
      return KJ_MFMA(32_bf16, Lanes<__bf16, 8>);
    }
#undef KJ_MFMA
  }
#endif
};

}  // namespace kj::mma
