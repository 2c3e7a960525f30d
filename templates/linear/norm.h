// The RMSNorm of a linear layer's input, inside the few-token kernel or as a kernel before any GEMM.
//
// Config has NormWeight and NormResidual.
#pragma once

#include "device/reduce.h"
#include "epilogue/steps.h"
#include "linear/operands.h"

namespace kj::linear {

// A Partial of device/reduce.h. The second sum, in a smaller unit, stands in where the first overflows.
struct SquaresInTwoUnits {
  float plain;
  float shrunk;

  static KJ_DEVICE SquaresInTwoUnits empty() { return {}; }
  KJ_DEVICE void absorb(const SquaresInTwoUnits& other) {
    *this = {plain + other.plain, shrunk + other.shrunk};
  }

  KJ_DEVICE void add(const Floats<kPiece>& values) {
    KJ_UNROLL
    for (const float value : values.at) absorb({value * value, (value * kShrink) * (value * kShrink)});
  }

  template <int kLanes, bool kEven>
  KJ_DEVICE SquaresInTwoUnits across_lanes() const {
    return {lane_sum<kLanes>(plain), lane_sum<kLanes>(shrunk)};
  }
};

// One token, by one of a block's kTeams teams of kTeamSize threads.
template <class Config, int kTeamSize, int kTeams>
class TokenNorm {
  using X = typename Config::X;
  using Weight = typename Config::NormWeight;
  using Residual = typename Config::NormResidual;

 public:
  // `owns_sum` is for the one team in the grid that writes this token's residual_out.
  KJ_DEVICE TokenNorm(const GemmArgs& args, u32 token, bool owns_sum)
      : args_(args), token_(token), stores_sum_(owns_sum && args.norm.residual_out.data != nullptr) {}

  // Calls write(k, piece) up to the end of the last step. The whole block must call it, with a `turn` as
  // team_total takes it.
  template <class Write>
  KJ_DEVICE void run(u32 turn, Write write) const {
    Inputs held[kHeld] = {};
    for_each_held([&](int nth, int k) { held[nth] = load(k); });
    SquaresInTwoUnits squares{};
    for_each_held([&](int nth, int /*k*/) { squares.add(held[nth].sum()); });
    for_each_other([&](int k) { squares.add(load(k).sum()); });
    squares = team_total<kTeamSize, kTeams, false>(squares, turn);

    const bool overflowed = squares.plain > kLargest<f32>;
    const float unit = overflowed ? kShrink : 1.0F;
    const float rstd = rsqrt(fma(overflowed ? squares.shrunk : squares.plain, 1.0F / Config::kInFeatures,
                                 args_.norm.eps * unit * unit));
    const auto finish = [&](const Inputs& inputs, int k) {
      store_sum(inputs.sum(), k);
      Floats<kPiece> y = inputs.sum().times(unit).times(rstd);
      epilogue::affine<true>(y, inputs.weight, args_.norm.weight_offset, Vector<none, kPiece>{});
      write(k, Vector<X, kPiece>::round(y));
    };
    for_each_held([&](int nth, int k) { finish(held[nth], k); });
    for_each_other([&](int k) { finish(load(k), k); });
  }

 private:
  static constexpr int kEnd = kSteps<Config> * kStepK;
  static constexpr int kStride = kTeamSize * kPiece;
  static constexpr int kHeld = lesser(ceil_div(kEnd, kStride), 4);  // the other pieces are read twice

  struct Inputs {
    Vector<X, kPiece> x;
    Vector<Residual, kPiece> residual;
    Vector<Weight, kPiece> weight;

    KJ_DEVICE Floats<kPiece> sum() const {
      Floats<kPiece> values = x.floats();
      if constexpr (kPresent<Residual>) epilogue::add(values, residual.floats());
      return values;
    }
  };

  static KJ_DEVICE int first_k() { return thread_index() % kTeamSize * kPiece; }

  template <class Visit>
  static KJ_DEVICE void for_each_held(Visit visit) {
    KJ_UNROLL
    for (int nth = 0; nth < kHeld; ++nth) {
      if (first_k() + nth * kStride < kEnd) visit(nth, first_k() + nth * kStride);
    }
  }

  template <class Visit>
  static KJ_DEVICE void for_each_other(Visit visit) {
    KJ_UNROLL_BY_2
    for (int k = first_k() + kHeld * kStride; k < kEnd; k += kStride) visit(k);
  }

  KJ_DEVICE Inputs load(int k) const {
    return {load_along_k<Config>(row_in<const X>(args_.x, token_), k),
            load_along_k<Config>(row_in<const Residual>(args_.norm.residual, token_), k),
            load_along_k<Config>(static_cast<const Weight*>(args_.norm.weight), k)};
  }

  KJ_DEVICE void store_sum(const Floats<kPiece>& sum, int k) const {
    if constexpr (kPresent<Residual>) {
      if (!stores_sum_ || k >= Config::kInFeatures) return;
      Residual* first = row_in<Residual>(args_.norm.residual_out, token_) + k;
      const auto rounded = Vector<Residual, kPiece>::round(sum);
      if (Config::kAligned) return rounded.template store<kPiece, Reuse::normal>(first);
      rounded.store_first(first, Config::kInFeatures - k);
    }
  }

  const GemmArgs& args_;
  u32 token_;
  bool stores_sum_;
};

// A block for each token. The rows of norm.out are whole steps.
template <class Config>
struct NormFirst {
  using Args = GemmArgs;
  static constexpr int kThreads = kHelperThreads;

  static KJ_DEVICE void run(const Args& args) {
    const u32 token = block_index();
    pdl_wait();
    if (token >= args.tokens) return;
    TokenNorm<Config, kThreads, 1>(args, token, true).run(0, [&](int k, const auto& piece) {
      piece.template store<kPiece, Reuse::normal>(row_in<typename Config::X>(args.norm.out, token) + k);
    });
  }
};

}  // namespace kj::linear
