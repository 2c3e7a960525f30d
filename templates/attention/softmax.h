// Online softmax of a lane's rows, a KV tile at a time.
#pragma once

#include "attention/scores.h"

namespace kj::attention {

// What the output so far has to be multiplied by, because a row's max has moved.
template <class Layout>
struct Rescale {
  bool needed;  // by any row of the wave
  float of[Layout::kRowsPerLane];

  template <int N>
  KJ_DEVICE void apply(float (&acc)[N]) const {
    if (!needed) return;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) acc[i] *= of[Layout::row_of(i)];
  }
};

template <class Layout, class Scores>
class OnlineSoftmax {
  static constexpr int kRows = Layout::kRowsPerLane;

 public:
  // Turns scores, times a positive scale, into P. The whole wave must call it.
  template <int N>
  KJ_DEVICE Rescale<Layout> update(float (&scores)[N], float scale) {
    float largest[2 * kRows];
    KJ_UNROLL
    for (int i = 0; i < N; ++i)
      largest[chain(i)] = starts_chain(i) ? scores[i] : maximum(largest[chain(i)], scores[i]);

    const float factor = Scores::kUnbounded ? scale : scale * kLog2OfE;
    float factors[kRows];
    float tops[kRows];
    Rescale<Layout> rescale{};
    KJ_UNROLL
    for (int row = 0; row < kRows; ++row) {
      factors[row] = factor;
      tops[row] = product(maximum(largest[2 * row], largest[2 * row + 1]), factor);
      rescale.of[row] = 1.0F;
    }
    rescale.needed = any_in_wave(any_row([&](int row) { return outgrows(row, tops[row]); }));
    if (rescale.needed) {
      KJ_UNROLL
      for (int row = 0; row < kRows; ++row) rescale.of[row] = move_max(row, tops[row]);
      if (any_row([&](int row) { return is_huge(row); })) scale_huge_rows(scores, factors);
    }

    float added[2 * kRows];
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      scores[i] = exp_of(fma(scores[i], factors[Layout::row_of(i)], -row_max_[Layout::row_of(i)]));
      added[chain(i)] = starts_chain(i) ? scores[i] : added[chain(i)] + scores[i];
    }
    KJ_UNROLL
    for (int row = 0; row < kRows; ++row) row_sum_[row] += added[2 * row] + added[2 * row + 1];
    return rescale;
  }

  // Of the whole row, in natural units. The whole wave must call it.
  KJ_DEVICE Partial total(int row) const {
    return {row_max_[row] * kNaturalUnit, Layout::row_sum(row_sum_[row])};
  }

 private:
  // Row maxes are in log2 units, unless scaling a score by log2(e) could overflow.
  static constexpr float kNaturalUnit = Scores::kUnbounded ? 1.0F : 1.0F / kLog2OfE;
  // Lazy rescaling: the row max moves only when it grows by 8 in log2 units. P then stays at most 256, which
  // fits f16, and most tiles skip both the row's shuffles and rescaling O.
  static constexpr float kLog2Unit = Scores::kUnbounded ? 0.6875F : 1.0F;  // ln 2, rounded down
  static constexpr float kSlack = (Scores::kFp8 ? 8.75F : 8.0F) * kLog2Unit;
  // e4m3 spans only 2^-9 to 448. So there the max is held this far below the top score, whose P is then 64.
  static constexpr float kLift = (Scores::kFp8 ? 6.0F : 0.0F) * kLog2Unit;

  static KJ_DEVICE float exp_of(float x) { return Scores::kUnbounded ? exponential(x) : power_of_two(x); }

  // A row is reduced in two chains, so that neither waits.
  static KJ_DEVICE constexpr int chain(int i) { return 2 * Layout::row_of(i) + Layout::place_in_row(i) % 2; }
  static KJ_DEVICE constexpr bool starts_chain(int i) { return Layout::place_in_row(i) < 2; }

  template <int kRow = 0, class Test>
  static KJ_DEVICE bool any_row(Test test) {
    if constexpr (kRow < kRows) return test(kRow) || any_row<kRow + 1>(test);
    return false;
  }

  // A huge max swallows the slack, so a score that equals it outgrows it too.
  KJ_DEVICE bool outgrows(int row, float top) const { return top >= row_max_[row] + kSlack; }
  KJ_DEVICE bool is_huge(int row) const { return !Scores::kUnbounded && absolute(row_max_[row]) >= 0x1p28F; }

  // Gives the row's rescale.
  KJ_DEVICE float move_max(int row, float top) {
    top = Layout::row_max(top);
    const float moved = outgrows(row, top) ? top - kLift : row_max_[row];
    const float rescale = exp_of(row_max_[row] - moved);
    row_max_[row] = moved;
    row_sum_[row] = product(row_sum_[row], rescale);
    return rescale;
  }

  // The max is a rounded product, and the fma's is exact. Where an ulp is 32, their difference alone would
  // overflow P, so such a row's scores are rounded the same way first.
  template <int N>
  KJ_DEVICE void scale_huge_rows(float (&scores)[N], float (&factors)[kRows]) const {
    float first[kRows];
    KJ_UNROLL
    for (int row = 0; row < kRows; ++row) first[row] = is_huge(row) ? factors[row] : 1.0F;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) scores[i] = product(scores[i], first[Layout::row_of(i)]);
    KJ_UNROLL
    for (int row = 0; row < kRows; ++row) factors[row] = is_huge(row) ? 1.0F : factors[row];
  }

  // Finite, so that a fully masked row makes no NaN.
  Floats<kRows> row_max_ = Floats<kRows>::all(-kLargest<f32>);
  float row_sum_[kRows] = {};  // of this lane's columns
};

}  // namespace kj::attention
