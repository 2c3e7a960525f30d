// The atom of wgmma, whose tile belongs to a warpgroup. T is f16, bf16, e4m3fn, or f32 for tf32.
#pragma once

#include "mma/m16n8.h"
#include "mma/wgmma.h"

namespace kj::mma {

// The reverse of ldmatrix.
template <bool kTransposed = false>
KJ_DEVICE void stmatrix(void* row, const u32 (&words)[4]) {
  if constexpr (kTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
  } else {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
  }
}

template <class T>
struct Sm90 {
  using Layout = M16N8;  // of each warp's rows
  using Output = M16N8;
  using Descriptor = SmemDescriptor;
  template <class Other>
  using Of = Sm90<Other>;
  static constexpr int kM = kSm90Shape.m;
  static constexpr int kKBytes = 32;

  // This lane's nth row of the tile.
  static KJ_DEVICE int row(int nth) { return Layout::warp() % 4 * Layout::kRows + Layout::row(nth); }

  template <bool kMMajorA = false, int N>
  static KJ_DEVICE void mma_ss(float (&acc)[N], Descriptor a, Descriptor b, u32 add) {
    wgmma_ss<T, kMMajorA>(acc, a, b, add);
  }

  // A is columns k and on of what Layout::to_operand made. A 16-bit B is N-major, as V is, unless said.
  template <bool kNMajorB = true, int N, int K>
  static KJ_DEVICE void mma_rs(float (&acc)[N], u32 (&a)[K], int k, Descriptor b, u32 add) {
    wgmma_rs<T, kNMajorB>(acc, a + Layout::values_in(k) * sizeof(T) / 4, b, add);
  }

  // Around a group of MMAs. Nothing else may touch their registers until the group has been waited for.
  static KJ_DEVICE void fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static KJ_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // For all groups but the last kPending.
  template <int kPending>
  static KJ_DEVICE void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  }

  // Keeps the compiler from moving a use of these registers across this point.
  template <int N>
  static KJ_DEVICE void fence_operand(float (&acc)[N]) {
    KJ_UNROLL
    for (int i = 0; i < N; ++i) asm volatile("" : "+f"(acc[i])::"memory");
  }
  template <int N>
  static KJ_DEVICE void fence_operand(u32 (&a)[N]) {
    KJ_UNROLL
    for (int i = 0; i < N; ++i) asm volatile("" : "+r"(a[i])::"memory");
  }
};

}  // namespace kj::mma
