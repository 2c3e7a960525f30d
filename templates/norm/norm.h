// RMSNorm and LayerNorm, with all their fusions, as a Row of the skeleton in rows/tile.h.
//
// Config has a type for each tensor, `none` where the call has no such tensor, and the options.
#pragma once

#include "device/statistics.h"
#include "epilogue/steps.h"
#include "epilogue/user.h"
#include "norm/operands.h"
#include "rows/tile.h"

namespace kj::norm {

template <class Config>
class Row : public RowAccess<Config, kRowTensors> {
  using Base = RowAccess<Config, kRowTensors>;
  using X = typename Config::X;
  using Out = typename Config::Out;
  using Weight = typename Config::Weight;
  using Bias = typename Config::Bias;
  using Residual = typename Config::Residual;
  using ModulationScale = typename Config::Scale;
  using ModulationShift = typename Config::Shift;
  using EarlyGate = Choose<Config::kGating == kGateBefore, X, none>;
  using LateGate = Choose<Config::kGating == kGateAfter, X, none>;

 public:
  using Args = Choose<Config::kUserEpilogue, ArgsWithEpilogue, typename Base::Args>;
  using Partial = Choose<Config::kCentred, Moments, SumOfSquares>;
  static constexpr bool kNeedsAmax = Config::kQuantization == epilogue::kPerToken;
  static constexpr bool kMayOverflow = kSquareMayOverflow<X> || kSquareMayOverflow<Residual>;
  static constexpr bool kEpilogueShuffles = epilogue::kScaleGroup<Config::kQuantization> != 0;

  template <int N>
  struct Input {
    Vector<X, N> x;
    Vector<Residual, N> residual;
    Vector<EarlyGate, N> gate;

    KJ_DEVICE void drop_conversions() {
      if constexpr (!kPresent<Residual> && !kPresent<EarlyGate>) {
        x.drop_conversions();  // else f32 is no larger
      }
    }
  };

  template <int N>
  struct Weights {
    Vector<Weight, N> weight;
    Vector<Bias, N> bias;
    Vector<LateGate, N> gate;
    Vector<ModulationScale, N> scale;
    Vector<ModulationShift, N> shift;
    epilogue::UserOperands<Config::kUserEpilogue, N> user;

    static constexpr int kWords = decltype(weight)::kWords + decltype(bias)::kWords + decltype(gate)::kWords +
                                  decltype(scale)::kWords + decltype(shift)::kWords + decltype(user)::kWords;
  };

  // normalized = (x - pivot) * rstd + shift
  struct Scale {
    float pivot;
    float rstd;
    float shift;
    float mean;
    float amax;
  };

  KJ_DEVICE Row(const Args& args, u64 row) : Base(args, row) {
    this->peel_for(in<Out>(kOut));
    if constexpr (Config::kQuantization == epilogue::kStatic)
      static_scale_ = *this->template data<float>(kStaticScale);
  }

  KJ_DEVICE bool inputs_are_aligned() const {
    return this->is_aligned(in<X>(kX)) && this->is_aligned(in<Residual>(kResidual)) &&
           this->is_aligned(in<EarlyGate>(kGate));
  }

  template <int N, Reuse kReuse, Phase kPhase>
  KJ_DEVICE Input<N> load_input(u32 col) const {
    const auto from = [&](const auto* row) { return Base::template load<N, kReuse, kPhase>(row, col); };
    return {from(in<X>(kX)), from(in<Residual>(kResidual)), from(in<EarlyGate>(kGate))};
  }

  template <int N>
  KJ_DEVICE Weights<N> load_weights(u32 col) const {
    const auto from = [&](const auto* row) {
      return Base::template load<N, Reuse::normal, Phase::any>(row, col);
    };
    Weights<N> weights{from(per_column<Weight>(kWeight)), from(per_column<Bias>(kBias)),
                       from(in<LateGate>(kGate)),         from(in<ModulationScale>(kScale)),
                       from(in<ModulationShift>(kShift)), {}};
    if constexpr (Config::kUserEpilogue)
      weights.user.load(user_inputs(), epilogue::position_of(user_inputs(), this->row_), col);
    return weights;
  }

  // What is normalized, times the row's unit.
  template <int N>
  KJ_DEVICE Floats<N> values(const Input<N>& input) const {
    return combined(input, x_factor_, residual_factor_);
  }

  // The same row in a smaller unit. Where the sum has been stored over x or the residual, that tensor now
  // stands for both.
  KJ_DEVICE Row shrunk(bool inputs_are_stored) const {
    const auto holds_sum = [&](Tensor tensor) {
      return kPresent<Residual> && inputs_are_stored &&
             this->template data<void>(kResidualOut) == this->template data<void>(tensor);
    };
    Row row = *this;
    row.unit_ = kShrink;
    row.x_factor_ = holds_sum(kResidual) ? 0.0F : kShrink;
    row.residual_factor_ = holds_sum(kX) && !holds_sum(kResidual) ? 0.0F : kShrink;
    return row;
  }

  KJ_DEVICE Scale scale_from(const SumOfSquares& total) const {
    return {0.0F, rsqrt(fma(total.squares, inverse_cols(), eps())), 0.0F, 0.0F, 0.0F};
  }

  KJ_DEVICE Scale scale_from(const Moments& total) const {
    const float offset = total.sum * inverse_cols();
    const float variance = fma(-offset, offset, total.squares * inverse_cols());
    // Rounding can leave a variance just below zero. This order of comparison lets a NaN through.
    const float rstd = rsqrt((variance < 0.0F ? 0.0F : variance) + eps());
    return {total.pivot, rstd, -offset * rstd, total.pivot + offset, 0.0F};
  }

  template <int N>
  KJ_DEVICE Floats<N> result(const Input<N>& input, const Weights<N>& weights, const Scale& scale) const {
    // Where the order is free the weight goes first, since that product need not wait for the reduction.
    constexpr bool kWeightFirst = !Config::kCentred && !Config::kRoundBeforeWeight;
    const auto weigh = [&](Floats<N>& y) {
      epilogue::affine<Config::kOffsetWeight>(y, weights.weight, this->args_.second_scalar, weights.bias);
    };

    Floats<N> y = values(input);
    if constexpr (kWeightFirst) weigh(y);
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      y[i] = Config::kCentred ? fma(y[i] - scale.pivot, scale.rstd, scale.shift) : y[i] * scale.rstd;
    }
    if constexpr (Config::kRoundBeforeWeight) y = Vector<X, N>::round(y).floats();
    if constexpr (!kWeightFirst) weigh(y);

    epilogue::gate<epilogue::kSilu>(y, weights.gate);
    epilogue::affine<true>(y, weights.scale, 1.0F, weights.shift);
    if constexpr (Config::kUserEpilogue) weights.user.apply(user_inputs(), y);
    return y;
  }

  template <Reuse kReuse, int N>
  KJ_DEVICE void store_input(u32 col, const Input<N>& input) const {
    if constexpr (kPresent<Residual>) {
      if (this->template data<Residual>(kResidualOut) == nullptr) return;
      this->template store<kReuse, Phase::any>(in<Residual>(kResidualOut), col, combined(input, 1.0F, 1.0F));
    }
  }

  template <Reuse kReuse, int N>
  KJ_DEVICE void store_result(u32 col, bool held, Floats<N> y, const Scale& scale) const {
    if constexpr (Config::kQuantization != epilogue::kUnquantized) {
      epilogue::quantize_columns<Out, Config::kQuantization>(
          y, col, held, {static_scale_, scale.amax, dynamic_scales(), this->args_.inner_stride});
    }
    if (held) this->template store<kReuse, Phase::aligned>(in<Out>(kOut), col, y);
  }

  // One thread of the row calls this.
  KJ_DEVICE void store_statistics(const Scale& scale) const {
    float* const mean = this->template data<float>(kMean);
    float* const rstd = this->template data<float>(kRstd);
    if (Config::kCentred && mean != nullptr)
      mean[this->row_] = scale.mean * (unit_ == kShrink ? 1.0F / kShrink : 1.0F);
    if (rstd != nullptr) rstd[this->row_] = scale.rstd * unit_;
    if constexpr (kNeedsAmax) *dynamic_scales() = epilogue::dynamic_scale<Out>(scale.amax);
  }

 private:
  template <class T>
  KJ_DEVICE T* in(Tensor tensor) const {
    return this->template row_in<T>(tensor);
  }

  template <class T>
  KJ_DEVICE T* per_column(Tensor tensor) const {
    return Config::kPerHeadWeights ? in<T>(tensor) : this->template data<T>(tensor);
  }

  template <int N>
  static KJ_DEVICE Floats<N> combined(const Input<N>& input, float x_factor, float residual_factor) {
    Floats<N> x = input.x.floats().times(x_factor);
    const Floats<N> residual = input.residual.floats();
    const Floats<N> gate = input.gate.floats();
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      if constexpr (kPresent<Residual>) x[i] += residual[i] * residual_factor;
      if constexpr (kPresent<EarlyGate>) x[i] = product(x[i], silu(gate[i]));
    }
    if constexpr (Config::kRoundSum) x = Vector<Residual, N>::round(x).floats();
    return x;
  }

  KJ_DEVICE const epilogue::UserInputs& user_inputs() const {
    return static_cast<const Args&>(this->args_).epilogue;
  }

  KJ_DEVICE float* dynamic_scales() const {
    return Config::kQuantization == epilogue::kStatic ? nullptr : in<float>(kDynamicScales);
  }

  KJ_DEVICE float eps() const { return this->args_.scalar * unit_ * unit_; }
  KJ_DEVICE float inverse_cols() const { return 1.0F / static_cast<float>(this->cols()); }

  float static_scale_ = 0.0F;
  float unit_ = 1.0F;
  float x_factor_ = 1.0F;
  float residual_factor_ = 1.0F;
};

}  // namespace kj::norm
