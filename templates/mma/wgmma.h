// Hopper's wgmma, in which a warpgroup multiplies 64 rows by up to 256 columns asynchronously.
#pragma once

#include "device/types.h"

namespace kj::mma {

// How wgmma names an operand that starts in a SwizzledTile.
struct SmemDescriptor {
  u64 bits;

  // It may start at any row, and its groups of 8 rows may lie `row_pitch` rows apart. `tile_bytes` leads to
  // the next 64 columns of an N-major B.
  explicit KJ_DEVICE SmemDescriptor(const void* start, u32 tile_bytes = 16, u64 row_pitch = 8) {
    constexpr u64 kSwizzle128B = u64{1} << 62;
    bits = kSwizzle128B | row_pitch * 128 / 16 << 32 |
           (tile_bytes / 16 << 16 | shared_address(start) % (1 << 18) / 16);
  }

  // In a loop. Otherwise all the descriptors that derive from it are hoisted, and take two registers each.
  KJ_DEVICE SmemDescriptor unhoisted() const {
    SmemDescriptor same = *this;
    auto low = static_cast<u32>(bits);
    asm volatile("" : "+r"(low));
    same.bits = bits >> 32 << 32 | low;
    return same;
  }

  // The same place, so many stages on.
  template <class Stage>
  KJ_DEVICE SmemDescriptor in_stage(const Stage* /*stages*/, u32 stage) const {
    SmemDescriptor moved = *this;
    moved.bits = bits >> 32 << 32 | (static_cast<u32>(bits) + stage * u32{sizeof(Stage) / 16});
    return moved;
  }

  KJ_DEVICE SmemDescriptor operator+(u32 bytes) const {
    SmemDescriptor moved = *this;
    moved.bits = bits >> 32 << 32 | (static_cast<u32>(bits) + bytes / 16);
    return moved;
  }
};

// The assembler wants each accumulator register named. The first is operand 7, and these list the rest for
// each N.
// clang-format off
#define KJ_ACC_16(X) X(8) X(9) X(10) X(11) X(12) X(13) X(14)
#define KJ_ACC_32(X) KJ_ACC_16(X) X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22)
#define KJ_ACC_48(X) KJ_ACC_32(X) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30)
#define KJ_ACC_64(X) KJ_ACC_48(X) X(31) X(32) X(33) X(34) X(35) X(36) X(37) X(38)
#define KJ_ACC_80(X) KJ_ACC_64(X) X(39) X(40) X(41) X(42) X(43) X(44) X(45) X(46)
#define KJ_ACC_96(X) KJ_ACC_80(X) X(47) X(48) X(49) X(50) X(51) X(52) X(53) X(54)
#define KJ_ACC_112(X) KJ_ACC_96(X) X(55) X(56) X(57) X(58) X(59) X(60) X(61) X(62)
#define KJ_ACC_128(X) KJ_ACC_112(X) X(63) X(64) X(65) X(66) X(67) X(68) X(69) X(70)
#define KJ_ACC_144(X) KJ_ACC_128(X) X(71) X(72) X(73) X(74) X(75) X(76) X(77) X(78)
#define KJ_ACC_160(X) KJ_ACC_144(X) X(79) X(80) X(81) X(82) X(83) X(84) X(85) X(86)
#define KJ_ACC_176(X) KJ_ACC_160(X) X(87) X(88) X(89) X(90) X(91) X(92) X(93) X(94)
#define KJ_ACC_192(X) KJ_ACC_176(X) X(95) X(96) X(97) X(98) X(99) X(100) X(101) X(102)
#define KJ_ACC_208(X) KJ_ACC_192(X) X(103) X(104) X(105) X(106) X(107) X(108) X(109) X(110)
#define KJ_ACC_224(X) KJ_ACC_208(X) X(111) X(112) X(113) X(114) X(115) X(116) X(117) X(118)
#define KJ_ACC_240(X) KJ_ACC_224(X) X(119) X(120) X(121) X(122) X(123) X(124) X(125) X(126)
#define KJ_ACC_256(X) KJ_ACC_240(X) X(127) X(128) X(129) X(130) X(131) X(132) X(133) X(134)
#define KJ_NAME(operand) ", %" #operand
#define KJ_BIND(operand) , "+f"(acc[(operand) - 7])

#define KJ_WGMMA(columns, types, a_operand, layouts)                                                          \
  if constexpr (2 * N == (columns)) {                                                                      \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %2, 0; wgmma.mma_async.sync.aligned.m64n" #columns types \
                 " {%7" KJ_ACC_##columns(KJ_NAME) "}, " a_operand ", %1, add, 1, 1" layouts "; }"              \
                 : "+l"(a.bits), "+l"(b.bits), "+r"(add), "+r"(words[0]), "+r"(words[1]), "+r"(words[2]),  \
                   "+r"(words[3]), "+f"(acc[0]) KJ_ACC_##columns(KJ_BIND));                              \
  }
#define KJ_ANY_WGMMA(...)                                                                                \
  KJ_WGMMA(16, __VA_ARGS__)  KJ_WGMMA(32, __VA_ARGS__)  KJ_WGMMA(48, __VA_ARGS__)  KJ_WGMMA(64, __VA_ARGS__)  \
  KJ_WGMMA(80, __VA_ARGS__)  KJ_WGMMA(96, __VA_ARGS__)  KJ_WGMMA(112, __VA_ARGS__) KJ_WGMMA(128, __VA_ARGS__) \
  KJ_WGMMA(144, __VA_ARGS__) KJ_WGMMA(160, __VA_ARGS__) KJ_WGMMA(176, __VA_ARGS__) KJ_WGMMA(192, __VA_ARGS__) \
  KJ_WGMMA(208, __VA_ARGS__) KJ_WGMMA(224, __VA_ARGS__) KJ_WGMMA(240, __VA_ARGS__) KJ_WGMMA(256, __VA_ARGS__)
// clang-format on

// acc = a * b, plus acc if `add` is not 0, for K-major operands in shared memory and a K of 32 bytes.
// A 16-bit A can be M-major instead.
template <class T, bool kMMajorA, int N>
KJ_DEVICE void wgmma_ss(float (&acc)[N], SmemDescriptor a, SmemDescriptor b, u32 add) {
  static_assert(N % 8 == 0 && N <= 128);
  u32 words[4] = {};
  if constexpr (kMMajorA && kSame<T, f16>) {
    KJ_ANY_WGMMA("k16.f32.f16.f16", "%0", ", 1, 0")
  } else if constexpr (kMMajorA) {
    KJ_ANY_WGMMA("k16.f32.bf16.bf16", "%0", ", 1, 0")
  } else if constexpr (kSame<T, f16>) {
    KJ_ANY_WGMMA("k16.f32.f16.f16", "%0", ", 0, 0")
  } else if constexpr (kSame<T, bf16>) {
    KJ_ANY_WGMMA("k16.f32.bf16.bf16", "%0", ", 0, 0")
  } else if constexpr (kSame<T, e4m3fn>) {
    KJ_ANY_WGMMA("k32.f32.e4m3.e4m3", "%0", "")
  } else {
    KJ_ANY_WGMMA("k8.f32.tf32.tf32", "%0", "")
  }
}

// The same for an A in four registers. Only a 16-bit B can be N-major.
template <class T, bool kNMajorB, int N>
KJ_DEVICE void wgmma_rs(float (&acc)[N], u32* words, SmemDescriptor b, u32 add) {
  static_assert(N % 8 == 0 && N <= 128);
  SmemDescriptor a = b;
  if constexpr (kSame<T, e4m3fn>) {
    KJ_ANY_WGMMA("k32.f32.e4m3.e4m3", "{%3, %4, %5, %6}", "")
  } else if constexpr (kSame<T, f16> && kNMajorB) {
    KJ_ANY_WGMMA("k16.f32.f16.f16", "{%3, %4, %5, %6}", ", 1")
  } else if constexpr (kSame<T, f16>) {
    KJ_ANY_WGMMA("k16.f32.f16.f16", "{%3, %4, %5, %6}", ", 0")
  } else if constexpr (kNMajorB) {
    KJ_ANY_WGMMA("k16.f32.bf16.bf16", "{%3, %4, %5, %6}", ", 1")
  } else {
    KJ_ANY_WGMMA("k16.f32.bf16.bf16", "{%3, %4, %5, %6}", ", 0")
  }
}

}  // namespace kj::mma
