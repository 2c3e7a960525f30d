// What a user's expressions can name. The library wraps their text in a struct like NoExpression.
#pragma once

#include "attention/args.h"
#include "device/activation.h"
#include "device/convert.h"

namespace kj::attention::user {

struct Place {
  int batch, head, query, key, query_length, key_length;
};

struct NoExpression : Place {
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
KJ_DEVICE T abs(T x) {
  return x < 0 ? -x : x;
}

template <class A, class B>
KJ_DEVICE auto min(A a, B b) {
  return lesser<decltype(a + b)>(a, b);
}

template <class A, class B>
KJ_DEVICE auto max(A a, B b) {
  return greater<decltype(a + b)>(a, b);
}

}  // namespace kj::attention::user
