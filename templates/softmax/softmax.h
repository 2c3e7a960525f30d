// Softmax and log-softmax of x * scale + mask, as a Row of the skeleton in rows/tile.h.
//
// Config has the element types X and Mask, which may be `none`, and kLog.
#pragma once

#include "rows/tile.h"
#include "softmax/operands.h"

namespace kj::softmax {

// The sum of exp(x - max). The maximum starts finite, so that logits of -inf add zero rather than NaN.
struct ExponentialSum {
  float max;
  float sum;

  static KJ_DEVICE ExponentialSum empty() { return {-kLargest<f32>, 0.0F}; }

  KJ_DEVICE void raise_max(float to) {
    sum *= exponential(max - to);
    max = to;
  }

  template <int N>
  KJ_DEVICE void add(const Floats<N>& values, int nth) {
    float highest = max;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) highest = max_or_nan(highest, values[i]);
    if (nth == 1) max = highest;
    raise_max(highest);
    KJ_UNROLL
    for (int i = 0; i < N; ++i) sum += exponential(values[i] - max);
  }

  KJ_DEVICE void absorb(ExponentialSum other) {
    raise_max(max_or_nan(max, other.max));
    other.raise_max(max);
    sum += other.sum;
  }
  KJ_DEVICE void extend(const ExponentialSum& other) { absorb(other); }

  template <int kLanes, bool kEven>
  KJ_DEVICE ExponentialSum across_lanes() const {
    ExponentialSum own = *this;
    if constexpr (kLanes > 1) own.raise_max(lane_max<kLanes>(max));
    return {own.max, lane_sum<kLanes>(own.sum)};
  }
};

template <class Config>
class Row : public RowAccess<Config, kTensors> {
  using Base = RowAccess<Config, kTensors>;
  using X = typename Config::X;
  using Mask = typename Config::Mask;

 public:
  using Partial = ExponentialSum;
  static constexpr bool kNeedsAmax = false;
  static constexpr bool kMayOverflow = false;

  template <int N>
  struct Input {
    Vector<X, N> x;
    Vector<Mask, N> mask;

    KJ_DEVICE void drop_conversions() {
      if constexpr (!kPresent<Mask>) x.drop_conversions();  // else f32 is no larger
    }
  };

  template <int N>
  struct Weights {
    static constexpr int kWords = 0;
  };

  struct Scale {
    float max;
    float term;  // 1 / sum, or for log-softmax log(sum)
  };

  KJ_DEVICE Row(const typename Base::Args& args, u64 row) : Base(args, row) {
    this->peel_for(this->template row_in<X>(kOut));
  }

  KJ_DEVICE bool inputs_are_aligned() const { return this->is_aligned(x()) && this->is_aligned(mask()); }

  template <int N, Reuse kReuse, Phase kPhase>
  KJ_DEVICE Input<N> load_input(u32 col) const {
    return {Base::template load<N, kReuse, kPhase>(x(), col),
            Base::template load<N, Reuse::normal, kPhase>(mask(), col)};
  }

  template <int N>
  KJ_DEVICE Weights<N> load_weights(u32 /*col*/) const {
    return {};
  }

  // The product is rounded on its own: fused into x - max, it would leave the largest logit off zero.
  template <int N>
  KJ_DEVICE Floats<N> values(const Input<N>& input) const {
    Floats<N> logits = input.x.floats();
    const Floats<N> mask = input.mask.floats();
    const float scale = this->args_.scalar;
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      logits[i] = kPresent<Mask> ? fma(logits[i], scale, mask[i]) : product(logits[i], scale);
    }
    return logits;
  }

  KJ_DEVICE Scale scale_from(const ExponentialSum& total) const {
    return {total.max, Config::kLog ? logarithm(total.sum) : approximate_reciprocal(total.sum)};
  }

  template <int N>
  KJ_DEVICE Floats<N> result(const Input<N>& input, const Weights<N>& /*weights*/, const Scale& scale) const {
    Floats<N> y = values(input);
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      y[i] = Config::kLog ? y[i] - scale.max - scale.term : exponential(y[i] - scale.max) * scale.term;
    }
    return y;
  }

  template <Reuse kReuse, int N>
  KJ_DEVICE void store_input(u32 /*col*/, const Input<N>& /*input*/) const {}

  template <Reuse kReuse, int N>
  KJ_DEVICE void store_result(u32 col, bool held, const Floats<N>& y, const Scale& /*scale*/) const {
    if (held) this->template store<kReuse, Phase::aligned>(this->template row_in<X>(kOut), col, y);
  }

  KJ_DEVICE void store_statistics(const Scale& /*scale*/) const {}

 private:
  KJ_DEVICE const X* x() const { return this->template row_in<X>(kX); }
  KJ_DEVICE const Mask* mask() const { return this->template row_in<Mask>(kMask); }
};

}  // namespace kj::softmax
