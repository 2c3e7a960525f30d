// Stable: loads and stores of every dtype, one element or N, that convert on the way.
#pragma once

#include "device/vector.h"

namespace kj {
namespace kj_user {

template <class T>
inline constexpr bool kIsPlain = kSame<T, f32> || kSame<T, int> || kSame<T, u32> || kSame<T, i64> ||
                                 kSame<T, u64> || kSame<T, u8> || kSame<T, bool>;
// Whether Vector converts it to and from f32.
template <class T>
inline constexpr bool kIsPacked =
    kSame<T, f32> || kSame<T, f16> || kSame<T, bf16> || kSame<T, e4m3fn> || kSame<T, e4m3fnuz>;

// Saturates, as the other 8-bit floats do.
KJ_DEVICE u8 round_to_e5m2(float value) {
  if (is_nan(value)) return 0x7F;
  const float magnitude = lesser(absolute(value), 57344.0F);
  const u32 bits = bits_of(magnitude) - ((127 - 15) << 23);
  // The last place of 128 is a subnormal's, so the adder does the rounding.
  const u32 code =
      magnitude < 0x1p-14F ? bits_of(magnitude + 128.0F) & 0x7 : (bits + 0xFFFFF + (bits >> 21 & 1)) >> 21;
  return code | (bits_of(value) >> 24 & 0x80);
}

// As one access moves them.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Elements {
  T at[N];
};

}  // namespace kj_user

// An f32 for every float type, an int for i8, and the element itself otherwise.
template <class T>
KJ_DEVICE auto load(const T* source) {
  if constexpr (kj_user::kIsPlain<T>) {
    return *source;
  } else if constexpr (kSame<T, i8>) {
    return (source->bits ^ 0x80) - 0x80;
  } else {
    return value_at(source);
  }
}

// A float is rounded to nearest even, and the 8-bit types saturate. An int, an i64 or a bool takes the value
// as by a cast.
template <class T, class Value>
KJ_DEVICE void store(T* destination, Value value) {
  if constexpr (kSame<T, Value>) {
    *destination = value;
  } else if constexpr (kSame<T, u8>) {
    const auto number = static_cast<float>(value);
    *destination = bits_of((number > 0 ? lesser(number, 255.0F) : 0.0F) + 0x1.8p23F) & 0xFF;
  } else if constexpr (kj_user::kIsPlain<T>) {
    *destination = static_cast<T>(value);
  } else if constexpr (kSame<T, e5m2>) {
    destination->bits = kj_user::round_to_e5m2(static_cast<float>(value));
  } else {
    destination->bits = static_cast<decltype(T::bits)>(pack_pair<T>(static_cast<float>(value), 0));
  }
}

// N elements of global memory. N is a power of two, and the address is aligned to all N or to 16 bytes.
template <int N, Reuse kReuse = Reuse::normal, class T>
KJ_DEVICE Floats<N> load(const T* source) {
  static_assert(N > 0 && (N & (N - 1)) == 0, "the count must be a power of two");
  if constexpr (kj_user::kIsPacked<T>) {
    return Vector<T, N>::template load<N, kReuse>(source).floats();
  } else {
    const auto elements = *reinterpret_cast<const kj_user::Elements<T, N>*>(source);
    Floats<N> values;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) values[i] = static_cast<float>(load(elements.at + i));
    return values;
  }
}

template <Reuse kReuse = Reuse::normal, class T, int N>
KJ_DEVICE void store(T* destination, Floats<N> values) {
  static_assert((N & (N - 1)) == 0, "the count must be a power of two");
  if constexpr (kj_user::kIsPacked<T>) {
    Vector<T, N>::round(values).template store<N, kReuse>(destination);
  } else {
    kj_user::Elements<T, N> elements;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) store(elements.at + i, values[i]);
    *reinterpret_cast<kj_user::Elements<T, N>*>(destination) = elements;
  }
}

}  // namespace kj
