// The types that every back end shares. Run-time compilers have no standard library.
#pragma once

namespace kj {

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

// Element types. The 16-bit ones are storage only: arithmetic is always in f32.
using f32 = float;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
// The element type of an optional tensor that the call left out.
struct none {};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class T>
inline constexpr bool kPresent = !kSame<T, none>;

// What the caches should expect of an access. A back end may ignore it.
enum class Reuse {
  normal,
  shared,    // read by many blocks and written by none during this kernel
  once,      // this multiprocessor will not read it again
  last_use,  // nobody will read it again: first in line for eviction
};

}  // namespace kj
