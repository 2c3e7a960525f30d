// The Dot of few_tokens.h on MFMA, in the shape that every generation has. A wave's four groups of 16 lanes
// stand for the quad, so a lane has one row of the weights, and its sums are of 4 in every 16 tokens.
#pragma once

#include "linear/forms.h"
#include "mma/mfma.h"

namespace kj::linear {

template <class Config>
struct MfmaDot {
  using Layout = mma::Mfma<2>::Layout;
  static constexpr int kOwnTokens = ceil_div(Config::kBlockM, Layout::kRows);
  static constexpr int kOwnPieces = kQuadPieces;
  static constexpr int kSums = Layout::values_in(Layout::kRows * kOwnTokens);

  static KJ_DEVICE int own_token(int nth) { return lesser(Layout::row(nth), Config::kBlockM - 1); }
  static KJ_DEVICE int own_piece(int nth) { return nth; }
  static KJ_DEVICE constexpr int row_of(int /*sum*/) { return 0; }
  static KJ_DEVICE constexpr int place_in_row(int sum) { return sum; }
  static KJ_DEVICE int token_at(int place) { return Layout::first_column() + Layout::column_of(place); }

  template <class WeightPiece, class XPiece>
  static KJ_DEVICE void add(float (&sums)[kSums], const WeightPiece (&rows)[1], const XPiece (&x)[kOwnTokens],
                            int /*nth*/) {
    using T = typename Config::Operand;
    using Atom = mma::Amd<mma::Mfma<2>, T, 64>;
    const Vector<T, kPiece> weights = rows[0].template unscaled_as<T>();
    KJ_UNROLL
    for (int nth = 0; nth < kOwnTokens; ++nth) {
      const Vector<T, kPiece> token = x[nth].template unscaled_as<T>();
      Atom::mma(sums + Layout::values_in(Layout::kRows * nth), weights.words,
                {{token.words[0], token.words[1], token.words[2], token.words[3]}});
    }
  }

  static KJ_DEVICE float total(float sum) { return sum; }
  static KJ_DEVICE bool reports(int sum) { return token_at(sum) < Config::kBlockM; }
};

}  // namespace kj::linear
