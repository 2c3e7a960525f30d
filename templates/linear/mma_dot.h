// The Dot of few_tokens.h on mma.sync. The weights are A and the tokens B, so 8 tokens fill an MMA.
//
// An MMA takes any order of K that both operands share. So a lane's piece feeds two of them just as it was
// loaded, and the weights never pass through shared memory.
#pragma once

#include "device/indexing.h"
#include "linear/forms.h"
#include "mma/sm80.h"

namespace kj::linear {

template <class Config>
struct MmaDot {
  using Layout = mma::M16N8;
  static constexpr int kOwnTokens = ceil_div(Config::kBlockM, 8);
  static constexpr int kOwnPieces = kQuadPieces;
  static constexpr int kSums = Layout::values_in(8 * kOwnTokens);

  static KJ_DEVICE int own_token(int nth) { return lesser(Layout::row(nth), Config::kBlockM - 1); }
  static KJ_DEVICE int own_piece(int nth) { return nth; }
  static KJ_DEVICE constexpr int row_of(int sum) { return Layout::row_of(sum); }
  static KJ_DEVICE constexpr int place_in_row(int sum) { return Layout::place_in_row(sum); }
  static KJ_DEVICE int token_at(int place) { return Layout::first_column() + place / 2 * 8 + place % 2; }

  template <class WeightPiece, class XPiece>
  static KJ_DEVICE void add(float (&sums)[kSums], const WeightPiece (&rows)[2], const XPiece (&x)[kOwnTokens],
                            int /*nth*/) {
    using T = typename Config::Operand;
    const Vector<T, kPiece> upper = rows[0].template unscaled_as<T>();
    const Vector<T, kPiece> lower = rows[1].template unscaled_as<T>();
    KJ_UNROLL
    for (int word = 0; word < 4; word += 2) {
      const u32 a[] = {upper.words[word], lower.words[word], upper.words[word + 1], lower.words[word + 1]};
      KJ_UNROLL
      for (int nth = 0; nth < kOwnTokens; ++nth)
        mma::mma_sync<T>(sums + Layout::values_in(8 * nth), a, x[nth].template unscaled_as<T>().words + word);
    }
  }

  static KJ_DEVICE float total(float sum) { return sum; }
  static KJ_DEVICE bool reports(int sum) { return token_at(place_in_row(sum)) < Config::kBlockM; }
};

}  // namespace kj::linear
