// Whether a call as we declare it is passed the same way as the SDK's own declaration of it.
// It is all settled at compile time, so nothing of the SDK's is linked.
#pragma once

#include <type_traits>

// Handles are pointers, except CUDA's device pointers, which are 64-bit integers. Enums are ints.
template <class Ours, class Theirs>
constexpr bool passed_alike() {
  using A = std::remove_cv_t<Ours>;
  using B = std::remove_cv_t<Theirs>;
  if constexpr (std::is_pointer_v<A> && std::is_void_v<std::remove_pointer_t<A>>) {
    return std::is_pointer_v<B> || std::is_same_v<B, unsigned long long>;
  } else if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    return passed_alike<std::remove_pointer_t<A>, std::remove_pointer_t<B>>();
  } else {
    return !std::is_pointer_v<A> && !std::is_pointer_v<B> &&
           std::is_floating_point_v<A> == std::is_floating_point_v<B> &&
           sizeof(A) == sizeof(B);  // NOLINT(*-sizeof-expression, misc-redundant-expression)
  }
}

template <class... Ours>
struct Declared {
  template <class Status, class... Theirs>
  static std::bool_constant<sizeof(Status) == sizeof(int) && (passed_alike<Ours, Theirs>() && ...)> matches(
      Status (*)(Theirs...));
};

#define KJ_ASSERT_CUDA_CALL(member, cuda, hip, ...) \
  static_assert(decltype(Declared<__VA_ARGS__>::matches(cuda))::value, #cuda);
#define KJ_ASSERT_HIP_CALL(member, cuda, hip, ...) \
  static_assert(decltype(Declared<__VA_ARGS__>::matches(hip))::value, #hip);
