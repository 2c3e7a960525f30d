// Quantization on its own, as a Row of the skeleton in rows/tile.h.
//
// Config has the element types X and Out, and kQuantization.
#pragma once

#include "quantize/operands.h"
#include "rows/tile.h"

namespace kj::quantize {

template <class Config>
class Row : public RowAccess<Config, kTensors> {
  using Base = RowAccess<Config, kTensors>;
  using X = typename Config::X;
  using Out = typename Config::Out;

 public:
  using Partial = Amax;
  using Scale = Amax;
  static constexpr bool kNeedsAmax = false;  // of the results: that of the values is the Partial
  static constexpr bool kMayOverflow = false;
  static constexpr bool kEpilogueShuffles = epilogue::kScaleGroup<Config::kQuantization> != 0;

  template <int N>
  using Input = Vector<X, N>;
  template <int N>
  using Weights = Vector<none, N>;

  KJ_DEVICE Row(const typename Base::Args& args, u64 row) : Base(args, row) {
    this->peel_for(this->template row_in<Out>(kOut));
    if constexpr (Config::kQuantization == epilogue::kStatic)
      static_scale_ = *this->template data<float>(kStaticScale);
  }

  KJ_DEVICE bool inputs_are_aligned() const { return this->is_aligned(x()); }

  template <int N, Reuse kReuse, Phase kPhase>
  KJ_DEVICE Input<N> load_input(u32 col) const {
    return Base::template load<N, kReuse, kPhase>(x(), col);
  }

  template <int N>
  KJ_DEVICE Weights<N> load_weights(u32 /*col*/) const {
    return {};
  }

  template <int N>
  KJ_DEVICE Floats<N> values(const Input<N>& input) const {
    return input.floats();
  }

  KJ_DEVICE Scale scale_from(const Amax& total) const { return total; }

  template <int N>
  KJ_DEVICE Floats<N> result(const Input<N>& input, const Weights<N>& /*weights*/,
                             const Scale& /*amax*/) const {
    return input.floats();
  }

  template <Reuse kReuse, int N>
  KJ_DEVICE void store_input(u32 /*col*/, const Input<N>& /*input*/) const {}

  template <Reuse kReuse, int N>
  KJ_DEVICE void store_result(u32 col, bool held, Floats<N> y, const Scale& amax) const {
    epilogue::quantize_columns<Out, Config::kQuantization>(
        y, col, held, {static_scale_, amax.magnitude, scales(), this->args_.inner_stride});
    if (held) this->template store<kReuse, Phase::aligned>(this->template row_in<Out>(kOut), col, y);
  }

  KJ_DEVICE void store_statistics(const Scale& amax) const {
    if constexpr (Config::kQuantization == epilogue::kPerToken)
      *scales() = epilogue::dynamic_scale<Out>(amax.magnitude);
  }

 private:
  KJ_DEVICE const X* x() const { return this->template row_in<X>(kX); }
  KJ_DEVICE float* scales() const {
    return Config::kQuantization == epilogue::kStatic ? nullptr
                                                      : this->template row_in<float>(kDynamicScales);
  }

  float static_scale_ = 0.0F;
};

}  // namespace kj::quantize
