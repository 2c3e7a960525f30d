// The softmax of a lane's two rows, taken a tile at a time, and the output that it weights.
#pragma once

#include "attention/scores.h"
#include "device/reduce.h"

namespace kj::attention {

// What the sums so far have to be multiplied by, because a row's offset has moved.
struct Rescale {
  bool needed;  // by any row of the wave
  float of[2];

  template <int N>
  KJ_DEVICE void apply(float (&sums)[N]) const {
    if (!needed) return;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) sums[i] *= of[half_of(i)];
  }
};

template <class Config, class Scores>
class OnlineSoftmax {
 public:
  // Turns scores into weights. The whole wave must call it.
  template <int N>
  KJ_DEVICE Rescale weigh(const Args& args, float (&scores)[N]) {
    float largest[4];  // two chains for each row, so that neither waits
    KJ_UNROLL
    for (int i = 0; i < N; ++i) largest[i % 4] = i < 4 ? scores[i] : maximum(largest[i % 4], scores[i]);

    const float factor = Scores::kUnbounded ? 1.0F : Scores::kScaled ? kLog2OfE : args.scale * kLog2OfE;
    float factors[] = {factor, factor};
    const float tops[] = {product(maximum(largest[0], largest[1]), factor),
                          product(maximum(largest[2], largest[3]), factor)};
    Rescale rescale{any_in_wave(outgrows(0, tops[0]) || outgrows(1, tops[1])), {1.0F, 1.0F}};
    if (rescale.needed) {
      KJ_UNROLL
      for (int half = 0; half < 2; ++half) rescale.of[half] = move_offset(half, tops[half]);
      if (is_huge(0) || is_huge(1)) scale_huge_rows(scores, factors);
    }

    float added[4];
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      scores[i] = weight_of(fma(scores[i], factors[half_of(i)], -row_max_[half_of(i)]));
      added[i % 4] = i < 4 ? scores[i] : added[i % 4] + scores[i];
    }
    KJ_UNROLL
    for (int half = 0; half < 2; ++half) row_sum_[half] += added[2 * half] + added[2 * half + 1];
    return rescale;
  }

  // Writes N * 2 columns of the rows, from `first_column` on; or leaves them for Combine if the keys are
  // split. `Runs` tells where the sums lie. The whole wave must call it.
  template <class Runs, int N>
  KJ_DEVICE void store(const Args& args, const Sequence<Config>& sequence, const Row (&rows)[2],
                       const float (&sums)[N], int first_column, u32 split) const {
    KJ_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Row& row = rows[half];
      const int token = sequence.first_query + row.query;
      const bool exists = row.query < sequence.queries;
      const Total total = total_of(args, half, row.head, split == 0);
      const auto store_row = [&](auto* out) {
        store_runs<Runs>(out, exists && first_column < Config::kHeadDimV, first_column, sums, half,
                         total.factor);
      };
      const bool leads = exists && first_column == 0 && quad_lane() == 0;
      if (Config::kSplitKv && args.splits > 1) {
        const i64 earlier = args.cu_seqlens_q != nullptr ? 0 : sequence.batch * args.max_seqlen_q;
        const i64 partial = ((earlier + token) * args.heads + row.head) * args.splits + split;
        store_row(args.partial_out + partial * Config::kHeadDimV);
        if (leads) args.partials[partial] = {total.row_max, total.sum};
      } else {
        store_row(address_in<typename Config::Q>(args.out, sequence.batch, row.head, token));
        if (leads && args.lse.data != nullptr)
          *address_in<float>(args.lse, sequence.batch, row.head, token) =
              total.row_max + logarithm(total.sum);
      }
    }
  }

 private:
  // Offsets are in powers of two, unless scaling a score by log2(e) could overflow.
  static constexpr float kNaturalUnit = Scores::kUnbounded ? 1.0F : 1.0F / kLog2OfE;
  // An offset stays while no weight passes 256, so the output is seldom rescaled. f16 holds such weights.
  static constexpr float kSlack = Scores::kUnbounded ? 5.5F : 8.0F;

  struct Total {
    float row_max;
    float sum;
    float factor;  // for the output
  };

  static KJ_DEVICE float weight_of(float x) { return Scores::kUnbounded ? exponential(x) : power_of_two(x); }

  // A huge offset swallows the slack, so a score that equals it outgrows it too.
  KJ_DEVICE bool outgrows(int half, float top) const { return top >= row_max_[half] + kSlack; }
  KJ_DEVICE bool is_huge(int half) const {
    return !Scores::kUnbounded && absolute(row_max_[half]) >= 0x1p28F;
  }

  // To the row's largest score, if that outgrows it. Gives the rescale.
  KJ_DEVICE float move_offset(int half, float top) {
    top = maximum(top, exchange<1>(top));
    top = maximum(top, exchange<2>(top));
    const float moved = outgrows(half, top) ? top : row_max_[half];
    const float rescale = weight_of(row_max_[half] - moved);
    row_max_[half] = moved;
    row_sum_[half] = product(row_sum_[half], rescale);
    return rescale;
  }

  // An offset is a rounded product, and the fma's is exact. Where an ulp is 32, the difference alone would
  // overflow a weight, so such a row's scores are rounded the same way first.
  template <int N>
  KJ_DEVICE void scale_huge_rows(float (&scores)[N], float (&factors)[2]) const {
    const float first[] = {is_huge(0) ? factors[0] : 1.0F, is_huge(1) ? factors[1] : 1.0F};
    KJ_UNROLL
    for (int i = 0; i < N; ++i) scores[i] = product(scores[i], first[half_of(i)]);
    KJ_UNROLL
    for (int half = 0; half < 2; ++half) factors[half] = is_huge(half) ? 1.0F : factors[half];
  }

  KJ_DEVICE Total total_of(const Args& args, int half, int head, bool with_sink) const {
    Total total{row_max_[half] * kNaturalUnit, lane_sum<4>(row_sum_[half]), 1.0F};
    if (Config::kSinks && with_sink) {
      const float sink = value_for(args.sinks, 0, head);
      const float top = maximum(total.row_max, sink);
      total.factor = exponential(total.row_max - top);
      total.sum = fma(total.sum, total.factor, exponential(sink - top));
      total.row_max = top;
    }
    total.factor *= total.sum == 0.0F ? 0.0F : approximate_reciprocal(total.sum);
    if (Scores::kScaledKeys && args.v_scale.data != nullptr)
      total.factor *= value_for(args.v_scale, 0, head / Config::kGqaGroup);
    return total;
  }

  template <class Runs, class T, int N>
  static KJ_DEVICE void store_runs(T* row, bool exists, int first_column, const float (&sums)[N], int half,
                                   float factor) {
    Vector<T, 4> runs[N / 8];
    KJ_UNROLL
    for (int i = 0; i < N / 8; ++i) runs[i] = Runs::template run<T>(sums + 8 * i, half, factor);
    if (!exists) return;
    first_column += Runs::column();
    KJ_UNROLL
    for (int i = 0; i < N / 8; ++i) {
      if (Config::kHeadDimV % (2 * N) != 0 && first_column + 16 * i >= Config::kHeadDimV) break;
      runs[i].template store<Config::kAligned ? 4 : 1, Reuse::normal>(row + first_column + 16 * i);
    }
  }

  // Finite, so that a row with nothing to see makes no NaN.
  float row_max_[2] = {-kLargest<f32>, -kLargest<f32>};
  float row_sum_[2] = {};  // of this lane's columns
};

// For sums as tensor cores leave them.
struct FragmentRuns {
  template <class T>
  static KJ_DEVICE Vector<T, 4> run(const float* sums, int half, float factor) {
    return rounded_run_of<T>(sums, half, factor);
  }
  static KJ_DEVICE int column() { return run_column(); }
};

}  // namespace kj::attention
