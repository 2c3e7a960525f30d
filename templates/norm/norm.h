// RMSNorm and LayerNorm as one row of the skeleton in rows/.
//
// Config has the element types X, Weight and Bias; kCentred (LayerNorm); kCols (0: a run-time width);
// kOuterDims; and kAlign, the bytes that every address and the row's length are a multiple of.
#pragma once

#include "device/vector.h"
#include "norm/args.h"
#include "norm/statistics.h"
#include "rows/position.h"

namespace kj {

template <bool kCentred>
struct NormPartial {
  using Type = SumOfSquares;
};
template <>
struct NormPartial<true> {
  using Type = Moments;
};

template <class Config, int kAlign = Config::kAlign>
class NormRow {
  using X = typename Config::X;
  using Weight = typename Config::Weight;
  using Bias = typename Config::Bias;

 public:
  static constexpr int kCols = Config::kCols;
  static constexpr int kVector = greater<int>(kAlign / sizeof(X), 1);

  template <int kOtherAlign>
  using WithAlign = NormRow<Config, kOtherAlign>;
  using Args = NormArgs;
  using Partial = typename NormPartial<Config::kCentred>::Type;
  using Input = Vector<X, kVector>;

  struct Weights {
    Vector<Weight, kVector> weight;
    Vector<Bias, kVector> bias;
  };

  // normalized = (x - pivot) * rstd + shift
  struct Scale {
    float pivot;
    float rstd;
    float shift;
    float mean;
  };

  KJ_DEVICE NormRow(const Args& args, u64 row) : args_(args), row_(row) {
    const RowPosition<Config::kOuterDims> position(args.grid, row);
    x_ = position.in(static_cast<const X*>(args.x), args.x_strides);
    out_ = position.in(static_cast<X*>(args.out), args.out_strides);
  }

  template <Reuse kReuse>
  KJ_DEVICE Input load_input(u32 col) const {
    return Input::template load<kAlign, kReuse>(x_ + col);
  }

  KJ_DEVICE Weights load_weights(u32 col) const {
    return {load_shared<Weight>(args_.weight, col), load_shared<Bias>(args_.bias, col)};
  }

  KJ_DEVICE Scale scale_from(const SumOfSquares& total) const {
    return {0.0F, rsqrt(fma(total.squares, args_.inverse_cols, args_.eps)), 0.0F, 0.0F};
  }

  KJ_DEVICE Scale scale_from(const Moments& total) const {
    const float offset = total.sum * args_.inverse_cols;
    const float variance = fma(-offset, offset, total.squares * args_.inverse_cols);
    // Rounding can leave a variance just below zero. This order of comparison lets a NaN through.
    const float rstd = rsqrt((variance < 0.0F ? 0.0F : variance) + args_.eps);
    return {total.pivot, rstd, -offset * rstd, total.pivot + offset};
  }

  template <Reuse kReuse>
  KJ_DEVICE void store(u32 col, const Input& input, const Weights& weights, const Scale& scale) const {
    float y[kVector];
    KJ_UNROLL
    for (int i = 0; i < kVector; ++i) {
      y[i] = Config::kCentred ? fma(input[i] - scale.pivot, scale.rstd, scale.shift) : input[i] * scale.rstd;
      if constexpr (kPresent<Weight> && kPresent<Bias>) {
        y[i] = fma(y[i], weights.weight[i], weights.bias[i]);
      } else if constexpr (kPresent<Weight>) {
        y[i] *= weights.weight[i];
      } else if constexpr (kPresent<Bias>) {
        y[i] += weights.bias[i];
      }
    }
    Input::round(y).template store<kAlign, kReuse>(out_ + col);
  }

  // One thread of the row calls this.
  KJ_DEVICE void store_statistics(const Scale& scale) const {
    if (Config::kCentred && args_.mean != nullptr) args_.mean[row_] = scale.mean;
    if (args_.rstd != nullptr) args_.rstd[row_] = scale.rstd;
  }

 private:
  template <class T>
  static KJ_DEVICE Vector<T, kVector> load_shared(const void* tensor, u32 col) {
    const T* source = static_cast<const T*>(tensor);
    return Vector<T, kVector>::template load<kAlign, Reuse::shared>(kPresent<T> ? source + col : source);
  }

  const Args& args_;
  u64 row_;
  const X* x_;
  X* out_;
};

}  // namespace kj
