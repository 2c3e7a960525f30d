// From sums to the output: scales, bias, activation or gate, residual, the user's step, and a static scale.
//
// Config has Out, Bias and Residual; kActivation, kGateTerms and kUserEpilogue; and kAlignedOut, if every run
// of 4 columns is whole and aligned.
#pragma once

#include "epilogue/quantize.h"
#include "epilogue/steps.h"
#include "epilogue/user.h"
#include "linear/operands.h"

namespace kj::linear {

// Four columns of one token, of which at least the first exists. Loading is apart from storing, so that it
// can come early.
template <class Config>
class OutputRun {
  using Out = typename Config::Out;
  using Bias = typename Config::Bias;
  using Residual = typename Config::Residual;
  using ChannelScale = Choose<Config::kWeightScaling == kChannelScales, f32, none>;
  static constexpr bool kQuantized = sizeof(Out) == 1;

 public:
  using Sums = Floats<4>[kHalves<Config>];

  KJ_DEVICE void load(const GemmArgs& args, u32 token, u32 column) {
    const int expert = expert_of<Config>(args, token);
    KJ_UNROLL
    for (int half = 0; half < kHalves<Config>; ++half) {
      bias_[half] = load_for_rows(static_cast<const Bias*>(args.bias), expert, column, half);
      channel_scales_[half] =
          load_for_rows(reinterpret_cast<const ChannelScale*>(args.weight_scales.data), expert, column, half);
    }
    if constexpr (kPresent<Residual>)
      residual_ = load_run(row_in<const Residual>(args.residual, token) + column, count_from(column));
    if constexpr (Config::kUserEpilogue)
      user_.load(args.user, epilogue::position_of(args.user, token), column, count_from(column));
    token_scale_ = Config::kXScaling == kTokenScales ? scale_at(args.x_scales, token, 0) : 1.0F;
    tensor_scale_ = Config::kWeightScaling == kTensorScale ? args.weight_scales.data[expert] : 1.0F;
    out_scale_ = kQuantized ? *args.static_scale : 1.0F;
  }

  KJ_DEVICE void store(const GemmArgs& args, u32 token, u32 column, const Sums& sums) const {
    Floats<4> y = biased(sums, 0);
    if constexpr (Config::kGated) {
      y = gated(y, biased(sums, 1), args.gate);
    } else {
      epilogue::activate<Config::kActivation>(y);
    }
    if constexpr (kPresent<Residual>) epilogue::add(y, residual_.floats());
    if constexpr (Config::kUserEpilogue) user_.apply(args.user, y);
    if constexpr (kQuantized) epilogue::quantize(y, out_scale_);

    Out* out = row_in<Out>(args.out, token) + column;
    if constexpr (Config::kAlignedOut) {
      Vector<Out, 4>::round(y).template store<4, Reuse::normal>(out);
    } else {
      Vector<Out, 4>::round(y).store_first(out, count_from(column));
    }
  }

 private:
  static KJ_DEVICE int count_from(u32 column) {
    return Config::kAlignedOut ? 4 : Config::kOutFeatures - column;
  }

  template <class T>
  static KJ_DEVICE Vector<T, 4> load_run(const T* first, int count) {
    return Config::kAlignedOut ? Vector<T, 4>::template load<4, Reuse::normal>(first)
                               : Vector<T, 4>::gather(first, 1, count);
  }

  // From a tensor with an element for each row of the weights.
  template <class T>
  static KJ_DEVICE Vector<T, 4> load_for_rows(const T* all, int expert, u32 column, int half) {
    if constexpr (kPresent<T>) {
      const T* first = all + weight_row_of<Config>(expert, column, half);
      return Config::kInterleaved ? Vector<T, 4>::gather(first, 2, count_from(column))
                                  : load_run(first, count_from(column));
    } else {
      return {};
    }
  }

  KJ_DEVICE Floats<4> biased(const Sums& sums, int half) const {
    Floats<4> y = sums[half].times(token_scale_ * tensor_scale_);
    epilogue::affine<false>(y, channel_scales_[half], 0.0F, bias_[half]);
    return y;
  }

  static KJ_DEVICE Floats<4> gated(Floats<4> gate, Floats<4> up, const GateTerms& terms) {
    KJ_UNROLL
    for (int i = 0; Config::kGateTerms && i < 4; ++i) {
      gate[i] = lesser(gate[i], terms.limit) * terms.alpha;
      up[i] = (clamp(up[i], -terms.limit, terms.limit) + terms.up_offset) * terms.inverse_alpha;
    }
    epilogue::gate<Config::kActivation>(up, Vector<f32, 4>::round(gate));
    return up;
  }

  Vector<Bias, 4> bias_[kHalves<Config>];
  Vector<ChannelScale, 4> channel_scales_[kHalves<Config>];
  Vector<Residual, 4> residual_;
  epilogue::UserOperands<Config::kUserEpilogue, 4> user_;
  float token_scale_;
  float tensor_scale_;
  float out_scale_;
};

template <class Config>
KJ_DEVICE float* partials_at(const GemmArgs& args, u32 split, u32 token, int half, u32 column) {
  return args.partials +
         ((split * args.tokens + token) * kHalves<Config> + half) * round_up(Config::kOutFeatures, 4) +
         column;
}

// The Epilogue of the mainloops in gemm/. If it is gated, the first half of a lane's runs are gates and the
// rest their ups. Under split-K it leaves them to Finish.
template <class Config>
struct Epilogue {
  static constexpr bool kPrefersRowPairs = false;

  template <class WorkTile, int N>
  static KJ_DEVICE void store(const GemmArgs& args, const WorkTile& work, u32 row, u32 n, u32 step,
                              Floats<4> (&runs)[N]) {
    constexpr int kOutRuns = N / kHalves<Config>;
    const u32 token = work.first_token + row;
    if (token >= args.tokens) return;
    const u32 first = work.first_column + n / (N * step) * (kOutRuns * step) + n % (N * step);
    // Where the tiles divide the columns, this is known when compiling.
    const auto exists = [&](int run) {
      return Config::kOutFeatures % (Config::kBlockN / kHalves<Config>) == 0 ||
             first + run * step < Config::kOutFeatures;
    };

    if (args.partials != nullptr) {
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (!exists(i % kOutRuns)) continue;
        Vector<f32, 4>::round(runs[i]).template store<4, Reuse::normal>(
            partials_at<Config>(args, work.split, token, i / kOutRuns, first + i % kOutRuns * step));
      }
      return;
    }

    KJ_UNROLL
    for (int batch = 0; batch < kOutRuns; batch += kRunsInFlight) {
      OutputRun<Config> outputs[kRunsInFlight] = {};
      KJ_UNROLL
      for (int run = batch; run < lesser(batch + kRunsInFlight, kOutRuns); ++run) {
        if (exists(run)) outputs[run - batch].load(args, token, first + run * step);
      }
      KJ_UNROLL
      for (int run = batch; run < lesser(batch + kRunsInFlight, kOutRuns); ++run) {
        typename OutputRun<Config>::Sums sums;
        KJ_UNROLL
        for (int half = 0; half < kHalves<Config>; ++half) sums[half] = runs[half * kOutRuns + run];
        if (exists(run)) outputs[run - batch].store(args, token, first + run * step, sums);
      }
    }
  }

 private:
  static constexpr int kRunsInFlight = Config::kUserEpilogue ? 2 : 4;
};

}  // namespace kj::linear
