// Hopper's tensor-core instruction: a warpgroup multiplies 64 rows by up to 256 columns, while it goes on.
#pragma once

#include "device/pipeline.h"

namespace kj {

inline constexpr int kWarpgroupRows = 4 * kFragmentRows;

// Rows of 128 bytes, as the copy engine writes them: each row's 16-byte pieces are permuted by its number.
template <class T, int kRows>
struct alignas(1024) SwizzledTile {
  static constexpr int kColumns = 128 / sizeof(T);
  T at[kRows][kColumns];
};

// How the instruction names an operand that starts in a slab.
struct SmemDescriptor {
  u64 bits;

  // It may start at any row, and its groups of 8 rows may lie any number of rows apart. `slab_bytes` is the
  // way to the next 64 columns, for a right operand whose rows run along the columns.
  explicit KJ_DEVICE SmemDescriptor(const void* start, u32 slab_bytes = 16, u64 rows_apart = 8) {
    constexpr u64 kPermutedOver128Bytes = u64{1} << 62;
    bits = kPermutedOver128Bytes | rows_apart * 128 / 16 << 32 |
           (slab_bytes / 16 << 16 | shared_address(start) % (1 << 18) / 16);
  }

  KJ_DEVICE SmemDescriptor operator+(u32 bytes) const {
    SmemDescriptor moved = *this;
    moved.bits = bits >> 32 << 32 | (static_cast<u32>(bits) + bytes / 16);
    return moved;
  }
};

// Comes before a group of products, whose registers no other instruction may touch until it is awaited.
KJ_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KJ_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving the use of these registers across this point.
template <int N>
KJ_DEVICE void pin(float (&sums)[N]) {
  KJ_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// ptxas would otherwise lift a wait above the arithmetic that is meant to run under the products.
KJ_DEVICE void pin_order() { pin_loads(); }

// For all groups but the last kPending.
template <int kPending>
KJ_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The assembler wants each sum named. The first is operand 7, and these list the rest for each width.
// clang-format off
#define KJ_SUMS_16(X) X(8) X(9) X(10) X(11) X(12) X(13) X(14)
#define KJ_SUMS_32(X) KJ_SUMS_16(X) X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22)
#define KJ_SUMS_48(X) KJ_SUMS_32(X) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30)
#define KJ_SUMS_64(X) KJ_SUMS_48(X) X(31) X(32) X(33) X(34) X(35) X(36) X(37) X(38)
#define KJ_SUMS_80(X) KJ_SUMS_64(X) X(39) X(40) X(41) X(42) X(43) X(44) X(45) X(46)
#define KJ_SUMS_96(X) KJ_SUMS_80(X) X(47) X(48) X(49) X(50) X(51) X(52) X(53) X(54)
#define KJ_SUMS_112(X) KJ_SUMS_96(X) X(55) X(56) X(57) X(58) X(59) X(60) X(61) X(62)
#define KJ_SUMS_128(X) KJ_SUMS_112(X) X(63) X(64) X(65) X(66) X(67) X(68) X(69) X(70)
#define KJ_SUMS_144(X) KJ_SUMS_128(X) X(71) X(72) X(73) X(74) X(75) X(76) X(77) X(78)
#define KJ_SUMS_160(X) KJ_SUMS_144(X) X(79) X(80) X(81) X(82) X(83) X(84) X(85) X(86)
#define KJ_SUMS_176(X) KJ_SUMS_160(X) X(87) X(88) X(89) X(90) X(91) X(92) X(93) X(94)
#define KJ_SUMS_192(X) KJ_SUMS_176(X) X(95) X(96) X(97) X(98) X(99) X(100) X(101) X(102)
#define KJ_SUMS_208(X) KJ_SUMS_192(X) X(103) X(104) X(105) X(106) X(107) X(108) X(109) X(110)
#define KJ_SUMS_224(X) KJ_SUMS_208(X) X(111) X(112) X(113) X(114) X(115) X(116) X(117) X(118)
#define KJ_SUMS_240(X) KJ_SUMS_224(X) X(119) X(120) X(121) X(122) X(123) X(124) X(125) X(126)
#define KJ_SUMS_256(X) KJ_SUMS_240(X) X(127) X(128) X(129) X(130) X(131) X(132) X(133) X(134)
#define KJ_NAME(operand) ", %" #operand
#define KJ_BIND(operand) , "+f"(sums[(operand) - 7])

#define KJ_PRODUCT(columns, types, left, layouts)                                                          \
  if constexpr (2 * N == (columns)) {                                                                      \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %2, 0; wgmma.mma_async.sync.aligned.m64n" #columns types \
                 " {%7" KJ_SUMS_##columns(KJ_NAME) "}, " left ", %1, add, 1, 1" layouts "; }"              \
                 : "+l"(a.bits), "+l"(b.bits), "+r"(add), "+r"(words[0]), "+r"(words[1]), "+r"(words[2]),  \
                   "+r"(words[3]), "+f"(sums[0]) KJ_SUMS_##columns(KJ_BIND));                              \
  }
#define KJ_ANY_PRODUCT(...)                                                                                \
  KJ_PRODUCT(16, __VA_ARGS__)  KJ_PRODUCT(32, __VA_ARGS__)  KJ_PRODUCT(48, __VA_ARGS__)  KJ_PRODUCT(64, __VA_ARGS__)  \
  KJ_PRODUCT(80, __VA_ARGS__)  KJ_PRODUCT(96, __VA_ARGS__)  KJ_PRODUCT(112, __VA_ARGS__) KJ_PRODUCT(128, __VA_ARGS__) \
  KJ_PRODUCT(144, __VA_ARGS__) KJ_PRODUCT(160, __VA_ARGS__) KJ_PRODUCT(176, __VA_ARGS__) KJ_PRODUCT(192, __VA_ARGS__) \
  KJ_PRODUCT(208, __VA_ARGS__) KJ_PRODUCT(224, __VA_ARGS__) KJ_PRODUCT(240, __VA_ARGS__) KJ_PRODUCT(256, __VA_ARGS__)
// clang-format on

// sums = a * b, plus the sums if `add` is not 0, over a depth of 32 bytes along both operands' rows.
template <class T, int N>
KJ_DEVICE void wgmma_ss(float (&sums)[N], SmemDescriptor a, SmemDescriptor b, u32 add) {
  static_assert(N % 8 == 0 && N <= 128);
  u32 words[4] = {};
  if constexpr (kSame<T, f16>) {
    KJ_ANY_PRODUCT("k16.f32.f16.f16", "%0", ", 0, 0")
  } else if constexpr (kSame<T, bf16>) {
    KJ_ANY_PRODUCT("k16.f32.bf16.bf16", "%0", ", 0, 0")
  } else {
    KJ_ANY_PRODUCT("k8.f32.tf32.tf32", "%0", "")
  }
}

// The same for a 16-bit left operand in four registers, and a right one whose rows run along the columns.
template <class T, int N>
KJ_DEVICE void wgmma_rs(float (&sums)[N], u32* words, SmemDescriptor b, u32 add) {
  static_assert(N % 8 == 0 && N <= 128);
  SmemDescriptor a = b;
  if constexpr (kSame<T, f16>) {
    KJ_ANY_PRODUCT("k16.f32.f16.f16", "{%3, %4, %5, %6}", ", 1")
  } else {
    KJ_ANY_PRODUCT("k16.f32.bf16.bf16", "{%3, %4, %5, %6}", ", 1")
  }
}

}  // namespace kj
