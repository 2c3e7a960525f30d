// A strided tensor in a user's Args.
#pragma once

#include "device/indexing.h"
#include "user/args.h"

namespace kj::kj_user {

struct NoJumps {};

template <class T, int kRank, bool kUnitLast, bool kFolded>
struct Tensor : private Choose<kFolded, Jumps, NoJumps> {
  // The address of an element. Trailing indices that are left out are 0.
  template <class... Indices>
  KJ_DEVICE T* at(i64 first, Indices... others) const {
    static_assert(sizeof...(others) < kRank, "there are more indices than the tensor has axes");
    T* element = data_ + first * step(0);
    [[maybe_unused]] int axis = 0;
    ((element += static_cast<i64>(others) * step(++axis)), ...);
    if constexpr (kFolded) {
      KJ_NO_UNROLL
      for (int i = 0; i < static_cast<int>(this->count); ++i) {
        element +=
            quotient(static_cast<u32>(first), this->jumps[i].span_reciprocal) * this->jumps[i].elements;
      }
    }
    return element;
  }

  // In elements.
  template <int kAxis>
  KJ_DEVICE i64 stride() const {
    static_assert(kAxis >= 0 && kAxis < kRank, "the tensor has no such axis");
    static_assert(kAxis > 0 || !kFolded, "leading axes need not have one stride; use at()");
    return step(kAxis);
  }

 private:
  KJ_DEVICE i64 step(int axis) const { return kUnitLast && axis == kRank - 1 ? 1 : strides_[axis]; }

  T* data_;
  i64 strides_[kRank];
};

}  // namespace kj::kj_user
