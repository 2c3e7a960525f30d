// What a user's expressions can name. The library wraps their text in a struct like NoExpression.
#pragma once

#include "attention/args.h"
#include "attention/interval.h"
#include "device/activation.h"

namespace kj::attention::user {

struct Place {
  int batch, head, query, key, query_length, key_length;
};

// `shows_in` is a mask over a tile, where batch and the lengths are ints and the other places Integers. This
// is what is left of it if its text does not compile so.
struct Unbounded {
  template <class... Any>
  static KJ_DEVICE void shows_in(long /*second choice*/, Any... /*places*/) {}
};

struct NoExpression : Place, Unbounded {
  static constexpr bool kScores = false;
  static constexpr bool kMasks = false;

  KJ_DEVICE float score_of(float score, const float* /*arguments*/) const { return score; }
  KJ_DEVICE bool shows(const float* /*arguments*/) const { return true; }
};

KJ_DEVICE float exp(float x) { return exponential(x); }
KJ_DEVICE float log(float x) { return logarithm(x); }
KJ_DEVICE float sqrt(float x) { return x == 0.0F ? x : x * rsqrt(x); }
KJ_DEVICE float tanh(float x) { return hyperbolic_tangent<f32>(x); }

template <class T>
KJ_DEVICE auto abs(T x) -> decltype(+x) {
  return x < 0 ? -x : x;
}

template <class A, class B>
KJ_DEVICE auto min(A a, B b) -> decltype(+a + +b) {
  return lesser<decltype(a + b)>(a, b);
}

template <class A, class B>
KJ_DEVICE auto max(A a, B b) -> decltype(+a + +b) {
  return greater<decltype(a + b)>(a, b);
}

}  // namespace kj::attention::user
