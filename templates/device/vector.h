// Runs of elements that move between memory and registers in the widest accesses their alignment allows.
#pragma once

#include "device/convert.h"

namespace kj {

template <int N>
struct Floats {
  float at[N];

  KJ_DEVICE float& operator[](int i) { return at[i]; }
  KJ_DEVICE float operator[](int i) const { return at[i]; }

  static KJ_DEVICE Floats all(float value) {
    Floats filled;
    KJ_UNROLL
    for (float& one : filled.at) one = value;
    return filled;
  }

  KJ_DEVICE Floats times(float factor) const {
    Floats scaled;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) scaled[i] = at[i] * factor;
    return scaled;
  }
};

// N elements exactly as they lie in memory, so 16-bit data costs half a register each until it is used.
template <class T, int N>
struct Vector {
  static constexpr int kBytes = N * sizeof(T);
  static constexpr int kWords = (kBytes + 3) / 4;
  static constexpr int kPerWord = 4 / sizeof(T);

  u32 words[kWords];

  // `source` is aligned to kAlign elements, to the whole vector, or to 16 bytes.
  template <int kAlign, Reuse kReuse>
  static KJ_DEVICE Vector load(const T* source) {
    constexpr int kAccess = access_bytes(kAlign);
    Vector vector;
    KJ_UNROLL
    for (int byte = 0; byte < kBytes; byte += kAccess) {
      if (byte % 4 == 0) {
        load_words<kAccess, kReuse>(vector.words + byte / 4, source + byte * kPerWord / 4);
      } else if constexpr (kAccess < 4) {
        u32 piece;
        load_words<kAccess, kReuse>(&piece, source + byte * kPerWord / 4);
        vector.words[byte / 4] |= piece << byte % 4 * 8;
      }
    }
    return vector;
  }

  // From any address, by full-width accesses: it reads the aligned ones around the vector and shifts them.
  // So the N elements on either side must be readable too.
  template <Reuse kReuse>
  static KJ_DEVICE Vector load_straddling(const T* source) {
    constexpr int kAccess = access_bytes(N);
    const u32 skew = reinterpret_cast<u64>(source) % kAccess;
    u32 around[kWords + kAccess / 4];
    KJ_UNROLL
    for (int byte = 0; byte <= kBytes; byte += kAccess) {
      load_words<kAccess, kReuse>(around + byte / 4, reinterpret_cast<const char*>(source) - skew + byte);
    }
    // Registers cannot be indexed at run time, so each bit of the skew selects a shift of its own.
    KJ_UNROLL
    for (int step = kAccess / 8; step > 0; step /= 2) {
      KJ_UNROLL
      for (int i = 0; i < kWords + step; ++i) {
        around[i] = (skew & 4 * step) != 0 ? around[i + step] : around[i];
      }
    }
    Vector vector;
    KJ_UNROLL
    for (int i = 0; i < kWords; ++i) {
      vector.words[i] = kPerWord == 1 ? around[i] : funnel_shift(around[i], around[i + 1], skew % 4 * 8);
    }
    return vector;
  }

  // Elements `stride` apart, one by one. Those past `count` are zeros.
  static KJ_DEVICE Vector gather(const T* source, i64 stride, int count) {
    Vector vector{};
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      u32 piece = 0;
      if (i < count) load_words<sizeof(T), Reuse::normal>(&piece, source + i * stride);
      vector.words[i / kPerWord] |= piece << i % kPerWord * 8 * sizeof(T);
    }
    return vector;
  }

  template <int kAlign, Reuse kReuse>
  KJ_DEVICE void store(T* destination) const {
    constexpr int kAccess = access_bytes(kAlign);
    KJ_UNROLL
    for (int byte = 0; byte < kBytes; byte += kAccess) {
      const u32 piece = words[byte / 4] >> byte % 4 * 8;
      store_words<kAccess, kReuse>(destination + byte * kPerWord / 4,
                                   kAccess < 4 ? &piece : words + byte / 4);
    }
  }

  // The first `count` elements, one by one.
  KJ_DEVICE void store_first(T* destination, int count) const { scatter(destination, 1, count); }

  // The same, `stride` apart.
  KJ_DEVICE void scatter(T* destination, i64 stride, int count) const {
    KJ_UNROLL
    for (int i = 0; i < N; ++i, destination += stride) {
      const u32 piece = words[i / kPerWord] >> i % kPerWord * 8 * sizeof(T);
      if (i < count) store_words<sizeof(T), Reuse::normal>(destination, &piece);
    }
  }

  static KJ_DEVICE Vector round(const Floats<N>& values) {
    Vector vector;
    KJ_UNROLL
    for (int word = 0; word < kWords; ++word) {
      const auto at = [&](int i) { return values[lesser(word * kPerWord + i, N - 1)]; };
      if constexpr (kPerWord == 1) {
        vector.words[word] = bits_of(at(0));
      } else if constexpr (kPerWord == 2) {
        vector.words[word] = pack_pair<T>(at(0), at(1));
      } else {
        vector.words[word] = pack_pair<T>(at(0), at(1)) | pack_pair<T>(at(2), at(3)) << 16;
      }
    }
    return vector;
  }

  KJ_DEVICE Floats<N> floats() const {
    Floats<N> values;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      const u32 word = words[i / kPerWord];
      if constexpr (kSame<T, f32>) {
        values[i] = float_from_bits(word);
      } else if constexpr (kSame<T, f16>) {
        values[i] = i % 2 == 0 ? unpack_f16<0>(word) : unpack_f16<1>(word);
      } else if constexpr (kSame<T, e5m2>) {
        const u32 pair = e5m2_pair_to_f16(word >> i % 4 / 2 * 16);
        values[i] = i % 2 == 0 ? unpack_f16<0>(pair) : unpack_f16<1>(pair);
      } else if constexpr (kSame<T, boolean>) {
        values[i] = (word >> i % 4 * 8 & 0xFF) != 0 ? 1.0F : 0.0F;
      } else if constexpr (sizeof(T) == 1) {
        values[i] = unpack_e4m3<T>(word, i % 4);
      } else {
        values[i] = float_from_bits(i % 2 == 0 ? word << 16 : word & 0xFFFF0000);
      }
    }
    return values;
  }

  template <class Other>
  KJ_DEVICE Vector<Other, N> as() const {
    if constexpr (kSame<Other, T>) {
      return *this;
    } else if constexpr (kSame<T, e5m2> && kSame<Other, f16>) {
      Vector<f16, N> wide;
      KJ_UNROLL
      for (int i = 0; i < Vector<f16, N>::kWords; ++i)
        wide.words[i] = e5m2_pair_to_f16(words[i / 2] >> i % 2 * 16);
      return wide;
    } else {
      return Vector<Other, N>::round(floats());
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
    return lesser<int>(lesser(N, align) * sizeof(T), 16);
  }
};

// One element, by a load that the compiler is free to move and to batch.
template <class T>
KJ_DEVICE float value_at(const T* source) {
  if constexpr (kSame<T, f32>) {
    return *source;
  } else {
    return Vector<T, 1>{{source->bits}}.floats()[0];
  }
}

// Asks L2 for the first `count` of N neighbouring elements.
template <int N, class T>
KJ_DEVICE void prefetch_run(const T* first, int count) {
  KJ_UNROLL
  for (int i = 0; i < N; i += kLineBytes / sizeof(T)) {
    if (i < count) prefetch_to_l2(first + i);
  }
}

// An absent tensor takes no registers, and reads as zeros.
template <int N>
struct Vector<none, N> {
  static constexpr int kWords = 0;

  KJ_DEVICE Floats<N> floats() const { return {}; }
  KJ_DEVICE void drop_conversions() {}
};

}  // namespace kj
