// Pieces: 8 neighbouring elements along K as they are stored, with the scale of their group. Each has
//   kScaled, scale()
//   unscaled(), unscaled_as<T>()    exact, for a kernel that scales its sums
//   values(), as<T>()               for one that scales its operands
#pragma once

#include "device/pairs.h"
#include "linear/forms.h"

namespace kj::linear {

template <class Element, bool kHasScale>
struct FloatPiece {
  static constexpr bool kScaled = kHasScale;

  Vector<Element, kPiece> elements;
  float factor;

  KJ_DEVICE float scale() const { return kScaled ? factor : 1.0F; }
  KJ_DEVICE Floats<kPiece> unscaled() const { return elements.floats(); }
  KJ_DEVICE Floats<kPiece> values() const { return unscaled().times(scale()); }

  template <class T>
  KJ_DEVICE Vector<T, kPiece> unscaled_as() const {
#ifdef KJ_HARDWARE_E4M3FN
    if constexpr (kSame<Element, e4m3fn> && kSame<T, f16>) {
      const auto pair = [&](int i) { return e4m3fn_pair_to_f16(elements.words[i / 2] >> i % 2 * 16); };
      return {{pair(0), pair(1), pair(2), pair(3)}};
    }
#endif
    return elements.template as<T>();
  }

  template <class T>
  KJ_DEVICE Vector<T, kPiece> as() const {
    return kScaled ? Vector<T, kPiece>::round(values()) : unscaled_as<T>();
  }
};

// A word of 4-bit codes, which Format turns into numbers: see forms.h.
template <class Format>
struct CodePiece {
  static constexpr bool kScaled = true;

  u32 codes;
  u32 entry;  // of its group, among the row's scales

  KJ_DEVICE float scale() const { return Format::scale(entry); }
  KJ_DEVICE Floats<kPiece> values() const { return unscaled().times(scale()); }

  KJ_DEVICE Floats<kPiece> unscaled() const {
    Floats<kPiece> numbers;
    KJ_UNROLL
    for (int i = 0; i < kPiece; ++i) numbers[i] = Format::number(codes >> (i / 2 * 4 + i % 2 * 16), entry);
    return numbers;
  }

  template <class T>
  KJ_DEVICE Vector<T, kPiece> unscaled_as() const {
    const auto pair = [&](int i) { return Format::template pair<T>(codes >> 4 * i, entry); };
    return {{pair(0), pair(1), pair(2), pair(3)}};
  }

  template <class T>
  KJ_DEVICE u32 pair_as(u32 nth) const {
    return multiply_pair<T>(Format::template pair<T>(codes >> 4 * nth, entry),
                            pack_pair<T>(scale(), scale()));
  }

  template <class T>
  KJ_DEVICE Vector<T, kPiece> as() const {
    return {{pair_as<T>(0), pair_as<T>(1), pair_as<T>(2), pair_as<T>(3)}};
  }
};

// code - zero point. Both go into the last bits of a float whose last place is worth 1, so neither is
// converted.
struct Int4 {
  static KJ_DEVICE float scale(u32 entry) { return float_from_bits(entry & ~0xFU); }

  static KJ_DEVICE float number(u32 code, u32 entry) {
    constexpr u32 kUnitPlace = 0x4B000000;
    return float_from_bits(kUnitPlace | (code & 0xF)) - float_from_bits(kUnitPlace | (entry & 0xF));
  }

  template <class T>
  static KJ_DEVICE u32 pair(u32 codes, u32 entry) {
    constexpr u32 kUnitPlace = kSame<T, f16> ? 0x6400 : 0x4300;
    constexpr u32 kOne = kSame<T, f16> ? 0x3C00 : 0x3F80;
    return fma_pair<T>(masked_or<twice(0xF), twice(kUnitPlace)>(codes), twice(kOne),
                       twice(0x8000 | kUnitPlace | (entry & 0xF)));
  }
};

// An e2m1 code goes where a wider float's exponent meets its fraction, and a product corrects the bias.
struct Mxfp4 {
  // Exponent 0 is a subnormal f32, and 255 is NaN.
  static KJ_DEVICE float scale(u32 entry) {
    const float power = float_from_bits(greater<u32>((entry & 0xFF) << 23, 1 << 22));
    return fma(power, 0.0F, power);
  }

  static KJ_DEVICE float number(u32 code, u32 /*entry*/) {
    return unpack_f16<0>((code & 8) << 12 | (code & 7) << 9) * 0x1p14F;
  }

  template <class T>
  static KJ_DEVICE u32 pair(u32 codes, u32 /*entry*/) {
    constexpr int kShift = kSame<T, f16> ? 9 : 6;
    constexpr u32 kRebias = kSame<T, f16> ? 0x7400 : 0x7E80;  // 2^14 or 2^126
    return multiply_pair<T>((codes & twice(8)) << 12 | (codes & twice(7)) << kShift, twice(kRebias));
  }
};

}  // namespace kj::linear
