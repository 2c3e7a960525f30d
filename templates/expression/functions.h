// The arithmetic that every user's expression can name.
#pragma once

#include "epilogue/activation.h"

namespace kj::expression {

// The library writes a / b as a / kj_safe / b, which binds the same way, and likewise for %. For ints, a / 0
// is then 0 and a % 0 is a, on every back end, where C++ leaves them undefined and a CPU traps.
enum SafeDivision { kj_safe };

template <class T>
struct Dividend {
  T value;

  template <class D>
  KJ_DEVICE constexpr auto operator/(D divisor) const -> decltype(value / divisor) {
    if constexpr (kIsInteger<decltype(value / divisor)>) {
      if (divisor == 0) return 0;
      if (is_minus_one<decltype(value / divisor)>(divisor)) return 0ULL - value;
    }
    return value / divisor;
  }

  template <class D>
  KJ_DEVICE constexpr auto operator%(D divisor) const -> decltype(value % divisor) {
    if constexpr (kIsInteger<decltype(value % divisor)>) {
      if (divisor == 0) return value;
      if (is_minus_one<decltype(value % divisor)>(divisor)) return 0;
    }
    return value % divisor;
  }

 private:
  template <class R>
  static constexpr bool kIsInteger = kSame<R, int> || kSame<R, u32> || kSame<R, long> ||
                                     kSame<R, unsigned long> || kSame<R, i64> || kSame<R, u64>;

  // The least int over -1 traps too.
  template <class R>
  static KJ_DEVICE constexpr bool is_minus_one(R divisor) {
    return divisor < 1 && divisor == static_cast<R>(-1);
  }
};

template <class T>
KJ_DEVICE constexpr Dividend<T> operator/(T value, SafeDivision /*marker*/) {
  return {value};
}

template <class T>
KJ_DEVICE constexpr Dividend<T> operator%(T value, SafeDivision /*marker*/) {
  return {value};
}

KJ_DEVICE float exp(float x) { return exponential(x); }
KJ_DEVICE float log(float x) { return logarithm(x); }
KJ_DEVICE float sqrt(float x) { return square_root(x); }
KJ_DEVICE float tanh(float x) { return hyperbolic_tangent<f32>(x); }

template <class T>
KJ_DEVICE auto abs(T x) -> decltype(+x) {
#ifdef __CUDA_ARCH__
  // Of a difference, the compiler would make a test and a second subtraction.
  if constexpr (kSame<T, int>) {
    asm("abs.s32 %0, %0;" : "+r"(x));
    return x;
  }
#endif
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

}  // namespace kj::expression
