// `portable`: the products as plain f32 arithmetic.
#pragma once

#include "attention/tiled.h"

namespace kj::attention {

template <class Config>
struct PlainEngine {
  using Queries = typename Shape<Config>::template Queries<typename Config::Q>;
  using Keys = typename Shape<Config>::template Keys<typename Config::Kv>;
  using Values = typename Shape<Config>::template Values<typename Config::Kv>;
  using Feed = RegisterLoader<Config, Keys, Values>;
  static constexpr int kMmaM = Config::kMmaM;

  // A lane has four neighbouring columns of every 16, so that it reads them at once.
  struct Runs {
    static KJ_DEVICE constexpr int sum_of(int half, int nth) { return nth / 2 * 4 + 2 * half + nth % 2; }
    static KJ_DEVICE int column() { return 4 * quad_lane(); }
    template <class T>
    static KJ_DEVICE Vector<T, 4> run(const float* sums, int half, float factor) {
      const auto at = [&](int nth) { return sums[sum_of(half, nth)] * factor; };
      return Vector<T, 4>::round({{at(0), at(1), at(2), at(3)}});
    }
  };

  template <int N>
  static KJ_DEVICE void dot(float (&scores)[kMmaM][N], const Queries& queries, const Keys& keys,
                            int first_row) {
    constexpr int kStep = 8;
    KJ_NO_UNROLL
    for (int depth = 0; depth < Config::kHeadDim; depth += kStep) {
      Floats<kStep> rows[2 * kMmaM];
      KJ_UNROLL
      for (int row = 0; row < 2 * kMmaM; ++row) {
        rows[row] = queries.template read<kStep>(first_row + fragment_row(row), depth).floats();
      }
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (half_of(i) != 0) continue;
        const Floats<kStep> key = keys.template read<kStep>(fragment_column() + column_of(i), depth).floats();
        KJ_UNROLL
        for (int row = 0; row < 2 * kMmaM; ++row) {
          float& score = scores[row / 2][i + row % 2 * 2];
          KJ_UNROLL
          for (int j = 0; j < kStep; ++j) score = fma(rows[row][j], key[j], score);
        }
      }
    }
  }

  // A row's weights are spread over its quad, so they go round it.
  template <int M, int N>
  static KJ_DEVICE void mix(float (&out)[kMmaM][M], float (&weights)[kMmaM][N], const Values& values,
                            int first_column) {
    int owner = quad_lane();
    KJ_NO_UNROLL
    for (int turn = 0; turn < 4; ++turn) {
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (half_of(i) != 0) continue;
        KJ_UNROLL
        for (int sum = 0; sum < M; sum += 8) {
          const Floats<4> value =
              values.template read<4>(2 * owner + column_of(i), first_column + 2 * sum + Runs::column())
                  .floats();
          KJ_UNROLL
          for (int j = 0; j < 8 * kMmaM; ++j) {
            const int half = j / 4 % 2;
            float& total = out[j / 8][sum + Runs::sum_of(half, j % 4)];
            total = fma(weights[j / 8][i + 2 * half], value[j % 4], total);
          }
        }
      }
      owner ^= 1 + turn % 2;
      KJ_UNROLL
      for (int i = 0; i < kMmaM * N; ++i) {
        float& weight = weights[i / N][i % N];
        weight = turn % 2 == 0 ? exchange<1>(weight) : exchange<2>(weight);
      }
    }
  }
};

}  // namespace kj::attention
