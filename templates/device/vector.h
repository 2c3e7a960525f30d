// Runs of elements that move between memory and registers in the widest accesses their alignment allows.
#pragma once

#include "device/types.h"

namespace kj {

template <class T>
KJ_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
KJ_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

#ifndef KJ_HARDWARE_BF16
// Rounds to nearest even. A NaN is tested for first: the carry would turn some into zero or infinity.
KJ_DEVICE u32 round_to_bf16(float value) {
  const u32 bits = bits_of(value);
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

KJ_DEVICE u32 pack_bf16(float low, float high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }
#endif

// N elements exactly as they lie in memory, so 16-bit data costs half a register each until it is used.
template <class T, int N>
struct Vector {
  static constexpr int kSize = N;
  static constexpr int kBytes = N * sizeof(T);

  u32 words[(kBytes + 3) / 4];

  // `source` is aligned to kAlign bytes, or to the whole vector if that is less.
  template <int kAlign, Reuse kReuse>
  static KJ_DEVICE Vector load(const T* source) {
    constexpr int kAccess = access_bytes(kAlign);
    Vector vector;
    KJ_UNROLL
    for (int byte = 0; byte < kBytes; byte += kAccess) {
      load_words<kAccess, kReuse>(vector.words + byte / 4, source + byte / sizeof(T));
    }
    return vector;
  }

  template <int kAlign, Reuse kReuse>
  KJ_DEVICE void store(T* destination) const {
    constexpr int kAccess = access_bytes(kAlign);
    KJ_UNROLL
    for (int byte = 0; byte < kBytes; byte += kAccess) {
      store_words<kAccess, kReuse>(destination + byte / sizeof(T), words + byte / 4);
    }
  }

  static KJ_DEVICE Vector round(const float (&values)[N]) {
    Vector vector;
    KJ_UNROLL
    for (int word = 0; word < (kBytes + 3) / 4; ++word) {
      if constexpr (kSame<T, f32>) {
        vector.words[word] = bits_of(values[word]);
      } else {
        const float low = values[2 * word];
        const float high = values[lesser(2 * word + 1, N - 1)];
        vector.words[word] = kSame<T, f16> ? pack_f16(low, high) : pack_bf16(low, high);
      }
    }
    return vector;
  }

  KJ_DEVICE float operator[](int i) const {
    if constexpr (kSame<T, f32>) {
      return float_from_bits(words[i]);
    } else if constexpr (kSame<T, f16>) {
      return i % 2 == 0 ? unpack_f16<0>(words[i / 2]) : unpack_f16<1>(words[i / 2]);
    } else {
      return float_from_bits(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000);
    }
  }

  // Makes later reads convert afresh. Left alone, the compiler keeps each f32 it made, at twice the
  // registers.
  KJ_DEVICE void drop_conversions() {
    if constexpr (sizeof(T) < 4 && N > 1) {
      KJ_UNROLL
      for (u32& word : words) word = opaque(word);
    }
  }

 private:
  static KJ_DEVICE constexpr int access_bytes(int align) {
    return lesser(kBytes, greater<int>(align, sizeof(T)));
  }
};

// An absent tensor loads nothing.
template <int N>
struct Vector<none, N> {
  template <int kAlign, Reuse kReuse>
  static KJ_DEVICE Vector load(const none* /*source*/) {
    return {};
  }
};

}  // namespace kj
