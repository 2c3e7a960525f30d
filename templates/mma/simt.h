// The atom of plain f32 FMAs, for every back end. It borrows the tensor cores' layout: see sm80.h.
#pragma once

#include "mma/m16n8.h"

namespace kj::mma {

struct Simt {
  using Layout = M16N8;
  template <class From>
  using Stored = From;

  // Of gemm_rs. Its rows are Layout's, but a lane's values are its runs already, so it reads B in vectors.
  struct Output {
    static constexpr int kRunSpan = Layout::kRunSpan;

    static KJ_DEVICE constexpr int value_of(int nth_row, int column) {
      return column / 2 * 4 + 2 * nth_row + column % 2;
    }
    static KJ_DEVICE int run_column() { return 4 * Layout::lane_in_row(); }

    template <class T>
    static KJ_DEVICE Vector<T, 4> rounded_run(const float* values, int nth, float factor) {
      const auto at = [&](int column) { return values[value_of(nth, column)] * factor; };
      return Vector<T, 4>::round({{at(0), at(1), at(2), at(3)}});
    }
  };

  template <int kK, int kMmaM, int N, class A, class B>
  static KJ_DEVICE void gemm_ss(float (&acc)[kMmaM][N], const A& a_tile, const B& b_tile, int first_row) {
    constexpr int kStep = 8;
    KJ_NO_UNROLL
    for (int k = 0; k < kK; k += kStep) {
      Floats<kStep> a[2 * kMmaM];
      KJ_UNROLL
      for (int row = 0; row < 2 * kMmaM; ++row) {
        a[row] = a_tile.template read<kStep>(first_row + Layout::row(row), k).floats();
      }
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (Layout::row_of(i) != 0) continue;
        const Floats<kStep> b =
            b_tile.template read<kStep>(Layout::first_column() + Layout::column_of(i), k).floats();
        KJ_UNROLL
        for (int row = 0; row < 2 * kMmaM; ++row) {
          float& value = acc[row / 2][i + row % 2 * 2];
          KJ_UNROLL
          for (int j = 0; j < kStep; ++j) value = fma(a[row][j], b[j], value);
        }
      }
    }
  }

  // A row of A is spread over its quad, so it goes round the quad in four turns.
  template <int kMmaM, int N, int K, class B>
  static KJ_DEVICE void gemm_rs(float (&acc)[kMmaM][N], float (&a)[kMmaM][K], const B& b_tile,
                                int first_column) {
    int owner = Layout::lane_in_row();
    KJ_NO_UNROLL
    for (int turn = 0; turn < 4; ++turn) {
      KJ_UNROLL
      for (int i = 0; i < K; ++i) {
        if (Layout::row_of(i) != 0) continue;
        KJ_UNROLL
        for (int first = 0; first < N; first += 8) {
          const int column = first_column + 2 * first + Output::run_column();
          const Floats<4> b = b_tile.template read<4>(2 * owner + Layout::column_of(i), column).floats();
          KJ_UNROLL
          for (int j = 0; j < 8 * kMmaM; ++j) {
            const int row = j / 4 % 2;
            float& value = acc[j / 8][first + Output::value_of(row, j % 4)];
            value = fma(a[j / 8][i + 2 * row], b[j % 4], value);
          }
        }
      }
      owner ^= 1 + turn % 2;
      KJ_UNROLL
      for (int i = 0; i < kMmaM * K; ++i) {
        float& value = a[i / K][i % K];
        value = turn % 2 == 0 ? exchange<1>(value) : exchange<2>(value);
      }
    }
  }
};

}  // namespace kj::mma
