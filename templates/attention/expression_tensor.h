// A tensor that an expression reads by name. Every index is clamped to its axis.
#pragma once

#include "attention/args.h"
#include "attention/interval.h"
#include "device/indexing.h"
#include "device/vector.h"

namespace kj::attention::user {

template <class T>
inline constexpr bool kReadsAsInt = kSame<T, int> || kSame<T, i64>;

template <class T>
KJ_DEVICE auto element_at(const T* address) {
  if constexpr (kReadsAsInt<T>) {
    return static_cast<int>(*address);
  } else if constexpr (kSame<T, boolean>) {
    return address->bits != 0;
  } else {
    return value_at(address);
  }
}

template <int kLanes>
KJ_DEVICE Interval<int> across_lanes(Interval<int> own) {
  if constexpr (kLanes > 1) {
    const auto others = [](int value) {
      return static_cast<int>(bits_of(exchange<kLanes / 2>(float_from_bits(value))));
    };
    return across_lanes<kLanes / 2>(
        {lesser(own.least, others(own.least)), greater(own.most, others(own.most))});
  } else {
    return own;
  }
}

// What is left of a tensor of kRank axes after kAxis subscripts.
template <class T, int kRank, int kAxis = 0>
struct Tensor {
  const ExpressionTensor& whole;
  int offset = 0;

  KJ_DEVICE auto operator[](int index) const {
    const int own = offset + clamp(index, 0, whole.extents[kAxis] - 1) * whole.strides[kAxis];
    if constexpr (kAxis + 1 < kRank) {
      return Tensor<T, kRank, kAxis + 1>{whole, own};
    } else {
      return element_at(static_cast<const T*>(whole.data) + own);
    }
  }

  // Over a tile, for the last axis of ints or bools. The whole wave must call it, with the same indices.
  template <class Indices, class = typename Choose<kSame<Indices, Integers> && kAxis + 1 == kRank &&
                                                       (kReadsAsInt<T> || kSame<T, boolean>),
                                                   Chosen<true, void, void>, Truth>::Type>
  KJ_DEVICE auto operator[](Indices indices) const {
    const Interval<int> values = values_in(indices);
    if constexpr (kReadsAsInt<T>) {
      return Integers{values.least, values.most};
    } else {
      return Truth{values.least > 0, values.most > 0};
    }
  }

 private:
  static constexpr int kLongestScan = 1024;  // past it, bounds would cost more than they save
  static constexpr int kLoadsInFlight = 4;
  static constexpr int kMostInt = 0x7FFFFFFF;

  KJ_DEVICE Interval<int> values_in(Integers indices) const {
    const auto clamped = [&](i64 index) {
      return static_cast<int>(clamp<i64>(index, 0, whole.extents[kAxis] - 1));
    };
    const int first = clamped(indices.least);
    const int last = clamped(indices.most);
    if (last - first >= kLongestScan) return {-kMostInt - 1, kMostInt};
    Interval<int> own{kMostInt, -kMostInt - 1};
    KJ_NO_UNROLL
    for (int start = first; start <= last; start += kLoadsInFlight * kWaveSize) {
      KJ_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int value = (*this)[lesser(start + i * kWaveSize + lane_index(), last)];
        own = {lesser(own.least, value), greater(own.most, value)};
      }
    }
    return across_lanes<kWaveSize>(own);
  }
};

}  // namespace kj::attention::user
