// From sums to the output: scales, bias, activation or gate, residual, the user's step, and a static scale.
//
// Config has Out, Bias and Residual; kActivation, kUpFirst, kGateTerms and kUserEpilogue; and kAlignedOut, if
// every run of 4 columns is whole and aligned. A GEMM's also has kWholeTiles, if no tile reaches past the
// last column.
#pragma once

#include "epilogue/quantize.h"
#include "epilogue/steps.h"
#include "epilogue/user.h"
#include "linear/operands.h"

namespace kj::linear {

// N neighbouring columns, of which at least the first exists.
template <class Config, int N>
struct Columns {
  u32 first;

  KJ_DEVICE int count() const { return Config::kAlignedOut ? N : Config::kOutFeatures - first; }

  template <class T>
  KJ_DEVICE Vector<T, N> load(const T* at_first) const {
    return Config::kAlignedOut ? Vector<T, N>::template load<N, Reuse::normal>(at_first)
                               : Vector<T, N>::gather(at_first, 1, count());
  }

  // From a tensor with an element for each row of the weights.
  template <class T>
  KJ_DEVICE Vector<T, N> load_for_rows(const T* all, int expert, int half) const {
    if constexpr (kPresent<T>) {
      const T* at_first = all + weight_row_of<Config>(expert, first, half);
      return Config::kInterleaved ? Vector<T, N>::gather(at_first, 2, count()) : load(at_first);
    } else {
      return {};
    }
  }
};

// The epilogue's operands, by what they vary with. Loading is apart from using, so that it can come early.
template <class Config>
struct TokenTerms {
  float token_scale;
  float tensor_scale;
  float out_scale;

  KJ_DEVICE void load(const GemmArgs& args, int expert, u32 token) {
    token_scale = Config::kXScaling == kTokenScales ? scale_at(args.x_scales, token, 0) : 1.0F;
    tensor_scale = Config::kWeightScaling == kTensorScale ? args.weight_scales.data[expert] : 1.0F;
    out_scale = sizeof(typename Config::Out) == 1 ? *args.static_scale : 1.0F;
  }
};

template <class Config, int N>
struct ColumnTerms {
  using Bias = typename Config::Bias;
  using Scale = Choose<Config::kWeightScaling == kChannelScales, f32, none>;

  Vector<Bias, N> bias[kHalves<Config>];
  Vector<Scale, N> scales[kHalves<Config>];

  KJ_DEVICE void load(const GemmArgs& args, int expert, Columns<Config, N> columns) {
    KJ_UNROLL
    for (int half = 0; half < kHalves<Config>; ++half) {
      bias[half] = columns.load_for_rows(static_cast<const Bias*>(args.bias), expert, half);
      scales[half] =
          columns.load_for_rows(reinterpret_cast<const Scale*>(args.weight_scales.data), expert, half);
    }
  }
};

template <class Config, int N>
struct ElementTerms {
  using Residual = typename Config::Residual;

  Vector<Residual, N> residual;
  epilogue::UserOperands<Config::kUserEpilogue, N> user;

  template <bool kPackedPairs = false>
  KJ_DEVICE void load(const GemmArgs& args, u32 token, Columns<Config, N> columns) {
    if constexpr (kPresent<Residual>)
      residual = columns.load(row_in<const Residual>(args.residual, token) + columns.first);
    if constexpr (Config::kUserEpilogue && kPackedPairs)
      user.load_packed(args.user, epilogue::position_of(args.user, token), columns.first);
    if constexpr (Config::kUserEpilogue && !kPackedPairs)
      user.load(args.user, epilogue::position_of(args.user, token), columns.first, columns.count());
  }
};

template <class Config, int N>
KJ_DEVICE Floats<N> gated(Floats<N> gate, Floats<N> up, const GateTerms& terms) {
  KJ_UNROLL
  for (int i = 0; Config::kGateTerms && i < N; ++i) {
    gate[i] = lesser(gate[i], terms.limit) * terms.alpha;
    up[i] = (clamp(up[i], -terms.limit, terms.limit) + terms.up_offset) * terms.inverse_alpha;
  }
  epilogue::gate<Config::kActivation>(up, Vector<f32, N>::round(gate));
  return up;
}

template <class Config, int N>
KJ_DEVICE Vector<typename Config::Out, N> result_of(const GemmArgs& args,
                                                    const Floats<N> (&sums)[kHalves<Config>],
                                                    const TokenTerms<Config>& token,
                                                    const ColumnTerms<Config, N>& columns,
                                                    const ElementTerms<Config, N>& elements) {
  const auto biased = [&](int half) {
    Floats<N> y = sums[half].times(token.token_scale * token.tensor_scale);
    epilogue::affine<false>(y, columns.scales[half], 0.0F, columns.bias[half]);
    return y;
  };
  constexpr int kFirst = Config::kUpFirst ? 1 : 0;
  Floats<N> y = biased(kFirst);
  if constexpr (Config::kGated) {
    y = gated<Config>(y, biased(1 - kFirst), args.gate);
  } else {
    epilogue::activate<Config::kActivation>(y);
  }
  if constexpr (kPresent<typename Config::Residual>) epilogue::add(y, elements.residual.floats());
  if constexpr (Config::kUserEpilogue) elements.user.apply(args.user, y);
  if constexpr (sizeof(typename Config::Out) == 1) epilogue::quantize(y, token.out_scale);
  return Vector<typename Config::Out, N>::round(y);
}

// Four columns of one token, which go straight to the output.
template <class Config>
class OutputRun {
 public:
  using Sums = Floats<4>[kHalves<Config>];

  KJ_DEVICE void load(const GemmArgs& args, int expert, u32 token, u32 column) {
    columns_.load(args, expert, {column});
    elements_.load(args, token, {column});
    token_.load(args, expert, token);
  }

  KJ_DEVICE void store(const GemmArgs& args, u32 token, u32 column, const Sums& sums) const {
    const auto result = result_of<Config>(args, sums, token_, columns_, elements_);
    auto* out = row_in<typename Config::Out>(args.out, token) + column;
    if constexpr (Config::kAlignedOut) {
      result.template store<4, Reuse::normal>(out);
    } else {
      result.store_first(out, Config::kOutFeatures - column);
    }
  }

 private:
  TokenTerms<Config> token_;
  ColumnTerms<Config, 4> columns_;
  ElementTerms<Config, 4> elements_;
};

template <class Config>
KJ_DEVICE float* partials_at(const GemmArgs& args, u32 split, u32 token, int half, u32 column) {
  return args.partials +
         ((split * args.tokens + token) * kHalves<Config> + half) * round_up(Config::kOutFeatures, 4) +
         column;
}

// The Epilogue of the mainloops in gemm/. If it is gated, the first half of a lane's runs are gates and the
// rest their ups. Under split-K it leaves them to Finish.
template <class Config, bool kOnlyPartials = false>
struct Epilogue {
  static constexpr bool kPrefersRowPairs = false;

  // Asks L2 for what store() will read of a row.
  template <class WorkTile>
  static KJ_DEVICE void prefetch(const GemmArgs& args, const WorkTile& work, int row) {
    using Residual = typename Config::Residual;
    constexpr int kColumns = Config::kBlockN / kHalves<Config>;
    if (row >= work.tokens) return;
    const u32 token = work.first_token + row;
    const int count = Config::kOutFeatures - work.first_column;
    if constexpr (kPresent<Residual>)
      prefetch_run<kColumns>(row_in<const Residual>(args.residual, token) + work.first_column, count);
    epilogue::UserOperands<Config::kUserEpilogue, kColumns>().prefetch(
        args.user, epilogue::position_of(args.user, token), work.first_column, count);
  }

  template <class WorkTile, int N>
  static KJ_DEVICE void store(const GemmArgs& args, const WorkTile& work, u32 row, u32 n, u32 step,
                              Floats<4> (&runs)[N]) {
    constexpr int kOutRuns = N / kHalves<Config>;
    const u32 token = work.first_token + row;
    if (static_cast<int>(row) >= work.tokens) return;
    const u32 first = work.first_column + n / (N * step) * (kOutRuns * step) + n % (N * step);
    const auto exists = [&](int run) {
      return Config::kWholeTiles || first + run * step < Config::kOutFeatures;
    };

    if (kOnlyPartials || args.partials != nullptr) {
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
        if (exists(run)) outputs[run - batch].load(args, work.expert, token, first + run * step);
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
