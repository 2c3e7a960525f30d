// WMMA in waves of 32, the matrix instruction of RDNA 3 (gfx11), RDNA 4 (gfx120x) and, as generation 5,
// gfx1250. amd.h makes an atom of it.
#pragma once

#include "mma/amd.h"

namespace kj::mma {

template <int kGeneration>
struct Wmma {
  using Layout = M16N16<32>;
  static constexpr bool kReplicatesK = kGeneration == 3;

  static KJ_DEVICE constexpr int group_of(int row) { return kGeneration == 3 ? row % 2 : row / 8; }
  static KJ_DEVICE constexpr int slot_of(int row) { return kGeneration == 3 ? row / 2 : row % 8; }

  template <class T>
  static KJ_DEVICE constexpr int words(int /*at_hand*/) {
    return kGeneration == 4 ? 2 * sizeof(T) : 8;
  }

#ifdef __AMDGCN__
  // fp8 is e4m3fn.
  template <class T, class Words, class Sums>
  static KJ_DEVICE Sums issue(Words a, Words b, Sums c) {
#define KJ_WMMA_K16(name, ...) \
  __builtin_amdgcn_wmma_f32_16x16x16_##name(bits_as<__VA_ARGS__>(a), bits_as<__VA_ARGS__>(b), c)
#define KJ_WMMA_K32(name, ...)                                                                              \
  __builtin_amdgcn_wmma_f32_16x16x32_##name(false, bits_as<__VA_ARGS__>(a), false, bits_as<__VA_ARGS__>(b), \
                                            0, c, false, false)
    if constexpr (kGeneration == 3 && kSame<T, f16>) {
      return KJ_WMMA_K16(f16_w32, Lanes<_Float16, 16>);
    } else if constexpr (kGeneration == 3) {
      return KJ_WMMA_K16(bf16_w32, Lanes<short, 16>);
    } else if constexpr (kGeneration == 4 && kSame<T, f16>) {
      return KJ_WMMA_K16(f16_w32_gfx12, Lanes<_Float16, 8>);
    } else if constexpr (kGeneration == 4 && kSame<T, bf16>) {
      return KJ_WMMA_K16(bf16_w32_gfx12, Lanes<short, 8>);
    } else if constexpr (kGeneration == 4) {
      return KJ_WMMA_K16(fp8_fp8_w32_gfx12, Lanes<int, 2>);
    } else if constexpr (kSame<T, f16>) {
      return KJ_WMMA_K32(f16, Lanes<_Float16, 16>);
    } else if constexpr (kSame<T, bf16>) {
      return KJ_WMMA_K32(bf16, Lanes<__bf16, 16>);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x64_fp8_fp8(bits_as<Lanes<int, 8>>(a), bits_as<Lanes<int, 8>>(b),
                                                        0, c, false, false);
    }
#undef KJ_WMMA_K16
#undef KJ_WMMA_K32
  }
#endif
};

}  // namespace kj::mma
