// Between f32 and the narrow types, rounding to nearest even: by the target's instruction if it has one.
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

template <class T>
KJ_DEVICE constexpr T clamp(T value, T least, T most) {
  return lesser(greater(value, least), most);
}

KJ_DEVICE bool is_nan(float value) { return (bits_of(value) & 0x7FFFFFFF) > 0x7F800000; }

#ifndef KJ_HARDWARE_BF16
// A NaN is tested for first: the carry would turn some into zero or infinity.
KJ_DEVICE u32 round_to_bf16(float value) {
  const u32 bits = bits_of(value);
  return is_nan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

KJ_DEVICE u32 pack_bf16(float low, float high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }
#endif

// Saturates. The fnuz form has a bias one higher, and its NaN where the other has -0.
template <class T>
KJ_DEVICE u32 round_to_e4m3(float value) {
  constexpr bool kFnuz = !kSame<T, e4m3fn>;
  constexpr float kSmallestNormal = kFnuz ? 0x1p-7F : 0x1p-6F;
  const float magnitude = lesser(absolute(value), kLargest<T>);
  const u32 bits = bits_of(magnitude) - ((127 - (kFnuz ? 8 : 7)) << 23);
  // The addend's last place is a subnormal's, so the adder does the rounding.
  const u32 code = magnitude < kSmallestNormal ? bits_of(magnitude + kSmallestNormal * 0x1p20F) & 0xF
                                               : (bits + 0x7FFFF + (bits >> 20 & 1)) >> 20;
  if (is_nan(value)) return kFnuz ? 0x80 : 0x7F;
  return kFnuz && code == 0 ? 0 : code | (bits_of(value) >> 24 & 0x80);
}

// Byte `index` of a word.
template <class T>
KJ_DEVICE float unpack_e4m3(u32 word, int index) {
  constexpr bool kFnuz = kSame<T, e4m3fnuz>;
#ifdef KJ_HARDWARE_E4M3FN
  if constexpr (!kFnuz) {
    const u32 pair = e4m3fn_pair_to_f16(word >> index / 2 * 16);
    return index % 2 == 0 ? unpack_f16<0>(pair) : unpack_f16<1>(pair);
  }
#endif
  const u32 code = word >> 8 * index & 0xFF;
  if (kFnuz ? code == 0x80 : (code & 0x7F) == 0x7F) return float_from_bits(0x7FC00000);
  // The product corrects the exponent's bias, of subnormals too.
  return float_from_bits((code & 0x80) << 24 | (code & 0x7F) << 20) * (kFnuz ? 0x1p119F : 0x1p120F);
}

// Of the two lowest bytes. An e5m2 is the high byte of an f16, so subnormals, infinities and NaNs carry over.
KJ_DEVICE u32 e5m2_pair_to_f16(u32 pair) { return (pair & 0xFF) << 8 | (pair & 0xFF00) << 16; }

// Saturates, and makes a NaN zero.
template <class T>
KJ_DEVICE u32 round_to_integer(float value) {
  const float clamped = is_nan(value) ? 0.0F : lesser(greater(value, -kLargest<T> - 1.0F), kLargest<T>);
  return bits_of(clamped + 0x1.8p23F) & 0xFF;
}

// Two values of T side by side, `low` in the lowest bits.
template <class T>
KJ_DEVICE u32 pack_pair(float low, float high) {
  if constexpr (kSame<T, f16>) {
    return pack_f16(low, high);
  } else if constexpr (kSame<T, bf16>) {
    return pack_bf16(low, high);
  } else if constexpr (kSame<T, i8>) {
    return round_to_integer<T>(low) | round_to_integer<T>(high) << 8;
  } else {
    static_assert(!kSame<T, e5m2>, "e5m2 is only read");
#ifdef KJ_HARDWARE_E4M3FN
    if (kSame<T, e4m3fn>) return pack_e4m3fn(low, high);
#endif
    return round_to_e4m3<T>(low) | round_to_e4m3<T>(high) << 8;
  }
}

}  // namespace kj
