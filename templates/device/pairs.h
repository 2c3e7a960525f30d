// Arithmetic on two f16 or two bf16 in a word.
#pragma once

#include "device/vector.h"

namespace kj {

template <class T>
KJ_DEVICE u32 fma_pair(u32 a, u32 b, u32 c) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
#else
  const auto half = [&](int i) {
    const auto of = [&](u32 word) { return Vector<T, 2>{{word}}.floats()[i]; };
    return fma(of(a), of(b), of(c));
  };
  return pack_pair<T>(half(0), half(1));
#endif
}

// (word & kMask) | kBits. Left alone, the compiler takes two instructions for it.
template <u32 kMask, u32 kBits>
KJ_DEVICE u32 masked_or(u32 word) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "n"(kMask), "n"(kBits));
  return word;
#else
  return (word & kMask) | kBits;
#endif
}

// The same 16 bits in both halves.
KJ_DEVICE constexpr u32 twice(u32 half) { return half * 0x10001; }

template <class T>
KJ_DEVICE u32 multiply_pair(u32 a, u32 b) {
  return fma_pair<T>(a, b, twice(0x8000));
}

}  // namespace kj
