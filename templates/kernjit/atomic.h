// Stable: relaxed atomics on int, u32, i64 and u64, in global or shared memory. Each gives the old value.
// There are none for floats, whose sums would depend on the order of the threads.
#pragma once

#include "device/convert.h"

namespace kj {
namespace kj_user {

// As a parameter's type it leaves T to the pointer, so that a literal of any type may be passed.
template <class T>
struct AtomicOperand {
  static_assert(kSame<T, int> || kSame<T, u32> || kSame<T, i64> || kSame<T, u64>,
                "atomics take an int, a u32, an i64 or a u64");
  using Value = T;
  using Bits = Choose<sizeof(T) == 4, u32, u64>;
};

}  // namespace kj_user

#ifdef __CUDA_ARCH__
#define KJ_ATOMIC(name, As, cuda, other)                                                             \
  template <class T>                                                                                 \
  KJ_DEVICE T name(T* address, typename kj_user::AtomicOperand<T>::Value value) {                    \
    return static_cast<T>(::cuda(reinterpret_cast<typename kj_user::AtomicOperand<T>::As*>(address), \
                                 static_cast<typename kj_user::AtomicOperand<T>::As>(value)));       \
  }
#else
#define KJ_ATOMIC(name, As, cuda, other)                                          \
  template <class T>                                                              \
  KJ_DEVICE T name(T* address, typename kj_user::AtomicOperand<T>::Value value) { \
    return other(address, value, __ATOMIC_RELAXED);                               \
  }
#endif

#if !defined(__CUDA_ARCH__) && !defined(__clang__)
// GCC has no builtin for these two. The host runs one thread at a time.
#define KJ_FETCH_MIN(address, value, order) __atomic_exchange_n(address, lesser(*(address), value), order)
#define KJ_FETCH_MAX(address, value, order) __atomic_exchange_n(address, greater(*(address), value), order)
#else
#define KJ_FETCH_MIN __atomic_fetch_min
#define KJ_FETCH_MAX __atomic_fetch_max
#endif

KJ_ATOMIC(atomic_add, Bits, atomicAdd, __atomic_fetch_add)
KJ_ATOMIC(atomic_and, Bits, atomicAnd, __atomic_fetch_and)
KJ_ATOMIC(atomic_or, Bits, atomicOr, __atomic_fetch_or)
KJ_ATOMIC(atomic_xor, Bits, atomicXor, __atomic_fetch_xor)
KJ_ATOMIC(atomic_exchange, Bits, atomicExch, __atomic_exchange_n)
KJ_ATOMIC(atomic_min, Value, atomicMin, KJ_FETCH_MIN)
KJ_ATOMIC(atomic_max, Value, atomicMax, KJ_FETCH_MAX)

#undef KJ_ATOMIC
#undef KJ_FETCH_MIN
#undef KJ_FETCH_MAX

// Stores `desired` if the old value is `expected`.
template <class T>
KJ_DEVICE T atomic_compare_exchange(T* address, typename kj_user::AtomicOperand<T>::Value expected,
                                    typename kj_user::AtomicOperand<T>::Value desired) {
#ifdef __CUDA_ARCH__
  using Bits = typename kj_user::AtomicOperand<T>::Bits;
  return static_cast<T>(
      ::atomicCAS(reinterpret_cast<Bits*>(address), static_cast<Bits>(expected), static_cast<Bits>(desired)));
#else
  __atomic_compare_exchange_n(address, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

// The whole GPU sees this thread's earlier accesses before its later ones.
KJ_DEVICE void fence() {
#ifdef __CUDA_ARCH__
  __threadfence();
#else
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

}  // namespace kj
