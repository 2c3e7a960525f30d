// A mask's expression, worked out for a whole tile at once: each position stands for all from its least to
// its most. An operation that is missing here only means that the tile is looked at score by score.
#pragma once

#include "device/convert.h"

namespace kj::attention::user {

template <class T>
struct Interval {
  T least;
  T most;
};
using Integers = Interval<i64>;

// A condition over a tile. Both may err, but only towards {false, true}.
struct Truth {
  bool always;
  bool sometimes;
};

KJ_DEVICE Truth as_truth(bool value) { return {value, value}; }
KJ_DEVICE Truth as_truth(Truth truth) { return truth; }

template <class T>
KJ_DEVICE Interval<T> as_interval(Interval<T> interval) {
  return interval;
}
KJ_DEVICE Integers as_interval(int value) { return {value, value}; }
KJ_DEVICE Interval<float> as_interval(float value) { return {value, value}; }
// Unsigned numbers wrap, and so have no order to keep.
template <class T>
void as_interval(T) = delete;

// The type that C++ works out A and B in. Converting and rounding keep order, so ends stay ends.
template <class A, class B>
using Common = decltype(as_interval(A{}).least + as_interval(B{}).least);

template <class A, class B>
KJ_DEVICE Interval<Common<A, B>> operator+(A a, B b) {
  return {as_interval(a).least + as_interval(b).least, as_interval(a).most + as_interval(b).most};
}

template <class A, class B>
KJ_DEVICE Interval<Common<A, B>> operator-(A a, B b) {
  return {as_interval(a).least - as_interval(b).most, as_interval(a).most - as_interval(b).least};
}

KJ_DEVICE Integers operator-(Integers a) { return {-a.most, -a.least}; }

KJ_DEVICE Integers between(i64 one, i64 other) { return {lesser(one, other), greater(one, other)}; }

// These are for an int alone, to which a float must not convert.
template <class T, class Result>
using IfInt = typename Choose<kSame<T, int>, Chosen<true, Result, void>, Truth>::Type;

template <class T>
KJ_DEVICE IfInt<T, Integers> operator*(Integers a, T factor) {
  return between(a.least * factor, a.most * factor);
}

template <class T>
KJ_DEVICE IfInt<T, Integers> operator*(T factor, Integers a) {
  return a * factor;
}

// A divisor of 0 gives what it does for one position: see Dividend.
template <class T>
KJ_DEVICE IfInt<T, Integers> operator/(Integers a, T divisor) {
  return divisor == 0 ? Integers{} : between(a.least / divisor, a.most / divisor);
}

template <class T>
KJ_DEVICE IfInt<T, Integers> operator%(Integers a, T divisor) {
  if (divisor == 0) return a;
  if (a.least / divisor == a.most / divisor) return {a.least % divisor, a.most % divisor};
  const i64 largest = greater<i64>(divisor, -i64{divisor}) - 1;
  return {a.least < 0 ? -largest : 0, a.most > 0 ? largest : 0};
}

KJ_DEVICE Integers abs(Integers a) {
  return {greater<i64>(greater(a.least, -a.most), 0), greater(-a.least, a.most)};
}

template <class A, class B, class = Common<A, B>>
KJ_DEVICE Truth operator<(A a, B b) {
  return {as_interval(a).most < as_interval(b).least, as_interval(a).least < as_interval(b).most};
}

template <class A, class B, class = Common<A, B>>
KJ_DEVICE Truth operator<=(A a, B b) {
  return {as_interval(a).most <= as_interval(b).least, as_interval(a).least <= as_interval(b).most};
}

KJ_DEVICE Truth operator!(Truth a) { return {!a.sometimes, !a.always}; }

template <class A, class B>
KJ_DEVICE auto operator&&(A a, B b) -> decltype(as_truth(a), as_truth(b)) {
  return {as_truth(a).always && as_truth(b).always, as_truth(a).sometimes && as_truth(b).sometimes};
}

template <class A, class B>
KJ_DEVICE auto operator||(A a, B b) -> decltype(as_truth(a), as_truth(b)) {
  return !(!as_truth(a) && !as_truth(b));
}

template <class A, class B, class = Common<A, B>>
KJ_DEVICE Truth operator>(A a, B b) {
  return b < a;
}

template <class A, class B, class = Common<A, B>>
KJ_DEVICE Truth operator>=(A a, B b) {
  return b <= a;
}

template <class A, class B, class = Common<A, B>>
KJ_DEVICE Truth operator==(A a, B b) {
  return a <= b && b <= a;
}

template <class A, class B, class = Common<A, B>>
KJ_DEVICE Truth operator!=(A a, B b) {
  return !(a == b);
}

}  // namespace kj::attention::user
