// The Dot of few_tokens.h in plain f32 FMAs, for every back end. A lane brings its pieces of every token.
#pragma once

#include "linear/forms.h"
#include "mma/m16n8.h"

namespace kj::linear {

template <class Config>
struct SimtDot {
  using Layout = mma::M16N8;
  static constexpr int kOwnTokens = Config::kBlockM;
  static constexpr int kOwnPieces = kQuadPieces;
  static constexpr int kSums = 2 * Config::kBlockM;

  static KJ_DEVICE int own_token(int nth) { return nth; }
  static KJ_DEVICE int own_piece(int nth) { return nth; }
  static KJ_DEVICE constexpr int row_of(int sum) { return sum % 2; }
  static KJ_DEVICE constexpr int place_in_row(int sum) { return sum / 2; }
  static KJ_DEVICE int token_at(int place) { return place; }

  template <class WeightPiece, class XPiece>
  static KJ_DEVICE void add(float (&sums)[kSums], const WeightPiece (&rows)[2], const XPiece (&x)[kOwnTokens],
                            int /*nth*/) {
    const Floats<kPiece> weights[] = {rows[0].unscaled(), rows[1].unscaled()};
    KJ_UNROLL
    for (int sum = 0; sum < kSums; ++sum) {
      const Floats<kPiece> token = x[place_in_row(sum)].unscaled();
      KJ_UNROLL
      for (int k = 0; k < kPiece; ++k) sums[sum] = fma(weights[row_of(sum)][k], token[k], sums[sum]);
    }
  }

  static KJ_DEVICE float total(float sum) { return Layout::row_sum(sum); }
  static KJ_DEVICE bool reports(int /*sum*/) { return Layout::lane_in_row() == 0; }
};

}  // namespace kj::linear
