// One row of the backward pass of RMSNorm and LayerNorm. With n = (x - mean) * rstd and g = grad_out *
// weight:
//
//   grad_x = (g - n * mean(g * n) - mean(g)) * rstd + grad_residual_out     RMSNorm has no mean and no
//   mean(g) grad_weight = the sum over rows of grad_out * n,   grad_bias = that of grad_out
#pragma once

#include "norm_backward/operands.h"
#include "rows/tile.h"

namespace kj::norm_backward {

// With d = x - the saved mean. That mean is only an f32, and the sum of d tells how far off it is.
template <bool kCentred>
struct alignas(kCentred ? 16 : 4) Projections {
  float of[kCentred ? 3 : 1];  // the sums of g * d, g and d

  static KJ_DEVICE Projections empty() { return {}; }

  KJ_DEVICE void absorb(const Projections& other) {
    KJ_UNROLL
    for (u32 i = 0; i < sizeof of / sizeof(float); ++i) of[i] += other.of[i];
  }

  template <int kLanes, bool kEven>
  KJ_DEVICE Projections across_lanes() const {
    Projections total = *this;
    KJ_UNROLL
    for (float& sum : total.of) sum = lane_sum<kLanes>(sum);
    return total;
  }
};

template <class Config>
class Row : public RowAccess<Config, kTensors> {
  using Base = RowAccess<Config, kTensors>;
  using Grad = typename Config::Grad;
  using X = typename Config::X;
  using Weight = typename Config::Weight;
  using GradResidual = Choose<Config::kResidual, X, none>;
  static constexpr int N = Config::kVector;

 public:
  using Partial = Projections<Config::kCentred>;
  using Weights = Vector<Weight, N>;
  // The parameters' gradients that are wanted: the weight's first.
  static constexpr int kSums = kPresent<typename Config::GradWeight> + kPresent<typename Config::GradBias>;

  struct Input {
    Vector<Grad, N> grad_out;
    Vector<X, N> x;
    Vector<GradResidual, N> grad_residual_out;
  };

  struct Saved {
    float mean;
    float rstd;
  };

  struct Scale {
    Saved saved;
    float shift;  // n = d * rstd + shift
    float along_n;
    float offset;
  };

  KJ_DEVICE Row(const typename Base::Args& args, u64 row) : Base(args, row) {}

  KJ_DEVICE Saved load_saved() const {
    return {Config::kCentred ? this->template data<float>(kMean)[this->row_] : 0.0F,
            this->template data<float>(kRstd)[this->row_]};
  }

  template <Reuse kReuse>
  KJ_DEVICE Input load_input(u32 col) const {
    const auto from = [&](const auto* row) {
      return Base::template load<N, kReuse, Phase::aligned>(row, col);
    };
    return {from(this->template row_in<Grad>(kGradOut)), from(this->template row_in<X>(kX)),
            from(this->template row_in<GradResidual>(kGradResidualOut))};
  }

  KJ_DEVICE Weights load_weights(u32 col) const {
    return Base::template load<N, Reuse::normal, Phase::aligned>(this->template data<Weight>(kWeight), col);
  }

  KJ_DEVICE void add(Partial& partial, const Input& input, const Weights& weights, const Saved& saved) const {
    const Floats<N> g = weighted(input, weights);
    const Floats<N> x = input.x.floats();
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      const float d = Config::kCentred ? x[i] - saved.mean : x[i];
      partial.of[0] = fma(g[i], d, partial.of[0]);
      if constexpr (Config::kCentred) {
        partial.of[1] += g[i];
        partial.of[2] += d;
      }
    }
  }

  KJ_DEVICE Scale scale_from(const Partial& total, const Saved& saved) const {
    const float per_col = saved.rstd * (1.0F / static_cast<float>(this->cols()));
    if constexpr (Config::kCentred) {
      const float shift = -total.of[2] * per_col;
      return {saved, shift, -fma(total.of[0], saved.rstd, total.of[1] * shift) * per_col,
              -total.of[1] * per_col};
    } else {
      return {saved, 0.0F, -total.of[0] * saved.rstd * per_col, 0.0F};
    }
  }

  // Stores the row's own gradient, and adds its share of the parameters' to `sums`.
  KJ_DEVICE void store(u32 col, const Input& input, const Weights& weights, const Scale& scale,
                       Floats<N>* sums) const {
    const Floats<N> grad_out = input.grad_out.floats();
    const Floats<N> x = input.x.floats();
    const Floats<N> passed_on = input.grad_residual_out.floats();
    Floats<N> grad = weighted(input, weights);
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      const float n = Config::kCentred ? fma(x[i] - scale.saved.mean, scale.saved.rstd, scale.shift)
                                       : x[i] * scale.saved.rstd;
      grad[i] = fma(grad[i], scale.saved.rstd,
                    Config::kCentred ? fma(n, scale.along_n, scale.offset) : n * scale.along_n);
      if constexpr (Config::kResidual) grad[i] += passed_on[i];
      if constexpr (kPresent<typename Config::GradWeight>) sums[0][i] = fma(grad_out[i], n, sums[0][i]);
      if constexpr (kPresent<typename Config::GradBias>) sums[kSums - 1][i] += grad_out[i];
    }
    Base::template store<Reuse::normal, Phase::aligned>(this->template row_in<Grad>(kGradX), col, grad);
    if (this->template data<X>(kGradResidual) != nullptr) {
      Base::template store<Reuse::normal, Phase::aligned>(this->template row_in<X>(kGradResidual), col, grad);
    }
  }

  // The workspace holds [blocks][kSums][cols] partial sums.
  KJ_DEVICE float* partial_sums(int sum, u32 col) const {
    return static_cast<float*>(this->args_.workspace) + (u64{block_x()} * kSums + sum) * this->cols() + col;
  }

 private:
  KJ_DEVICE Floats<N> weighted(const Input& input, const Weights& weights) const {
    Floats<N> g = input.grad_out.floats();
    const Floats<N> weight = weights.floats();
    KJ_UNROLL
    for (int i = 0; i < N && kPresent<Weight>; ++i) {
      g[i] *= Config::kOffsetWeight ? this->args_.second_scalar + weight[i] : weight[i];
    }
    return g;
  }
};

}  // namespace kj::norm_backward
