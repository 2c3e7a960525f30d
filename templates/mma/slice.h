// The inner step of gemm_ss, for the atoms whose operands go through registers.
#pragma once

#include "device/vector.h"

namespace kj::mma {

// acc += A Bᵀ over the Atom's one slice of K from `k` on.
template <class Atom, int kMmaM, int N, class A, class B>
KJ_DEVICE void add_slice(float (&acc)[kMmaM][N], const A& a_tile, const B& b_tile, int first_row, int k) {
  using Layout = typename Atom::Layout;
  typename Atom::Fragment a[kMmaM];
  KJ_UNROLL
  for (int m = 0; m < kMmaM; ++m) Atom::load_a(a[m], a_tile, first_row + m * Layout::kRows, k);
  KJ_UNROLL
  for (int n = 0; n < Layout::columns_in(N); n += Atom::kN) {
    typename Atom::Fragment b;
    Atom::load_b(b, b_tile, n, k);
    KJ_UNROLL
    for (int m = 0; m < kMmaM; ++m) Atom::mma(acc[m] + Layout::values_in(n), a[m].words, b);
  }
}

}  // namespace kj::mma
