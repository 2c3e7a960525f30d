// The Dot of few_tokens.h on mma.sync, for one or two tokens. B's 8 columns are the four pieces of each, so a
// lane loads a quarter of the x that MmaDot's does. Of the MMAs with a piece of the weights, only that
// piece's columns count.
#pragma once

#include "linear/mma_dot.h"

namespace kj::linear {

template <class Config>
struct DiagonalDot {
  using Layout = mma::M16N8;
  static constexpr int kOwnTokens = 1;
  static constexpr int kOwnPieces = 1;
  static constexpr int kSums = 2;

  static KJ_DEVICE int own_token(int /*nth*/) {
    return lesser(Layout::row(0) / kQuadPieces, Config::kBlockM - 1);
  }
  static KJ_DEVICE int own_piece(int /*nth*/) { return Layout::row(0) % kQuadPieces; }
  static KJ_DEVICE constexpr int row_of(int sum) { return sum; }
  static KJ_DEVICE constexpr int place_in_row(int /*sum*/) { return 0; }
  static KJ_DEVICE int token_at(int /*place*/) { return Layout::first_column() / kQuadPieces; }

  template <class WeightPiece, class XPiece>
  static KJ_DEVICE void add(float (&sums)[kSums], const WeightPiece (&rows)[2], const XPiece (&x)[kOwnTokens],
                            int nth) {
    float columns[MmaDot<Config>::kSums] = {};
    MmaDot<Config>::add(columns, rows, x, nth);
    if (Layout::first_column() % kQuadPieces != nth / 2 * 2) return;
    KJ_UNROLL
    for (int row = 0; row < kSums; ++row) sums[row] += columns[2 * row + nth % 2];
  }

  static KJ_DEVICE float total(float sum) { return lane_sum<2>(sum); }
  static KJ_DEVICE bool reports(int /*sum*/) {
    return Layout::first_column() % kQuadPieces == 0 && token_at(0) < Config::kBlockM;
  }
};

}  // namespace kj::linear
