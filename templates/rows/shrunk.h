// The steps of tile.h once more, for a row whose total has overflowed: see device/statistics.h.
//
// Other rows must not pay for them in registers, latency or compile time. So they come last in a kernel,
// start again from its arguments, and loop over single elements in memory.
#pragma once

#include "rows/tile.h"

namespace kj {

// This thread's share of the columns from `begin` to `end`, as the nth of kThreads that take them, and its
// edge. They are the columns that it had in the first turn, so it sees what it stored there with no fence.
template <class Row, int kThreads>
class ShrunkRow {
  static constexpr int kWidth = Row::kEpilogueShuffles ? Row::kVector : 1;
  static_assert(!Row::kEpilogueShuffles || !Row::kPeeled);
  // Like terms added in turn would drift, so a long row is added up in runs.
  static constexpr u32 kTermsPerRun = 128;
  static constexpr bool kHasRuns = Row::kMaxBody / kWidth / kThreads > kTermsPerRun;

 public:
  // `row` is shrunk already. `member` counts this thread among all that work on it.
  KJ_DEVICE ShrunkRow(const Row& row, bool inputs_are_stored, u32 begin, u32 end, u32 nth, u32 member)
      : row_(row), stores_inputs_(!inputs_are_stored), begin_(begin), end_(end), nth_(nth), member_(member) {}

  KJ_DEVICE typename Row::Partial gather() const {
    auto partial = Row::Partial::empty();
    auto earlier_runs = Row::Partial::empty();
    u32 terms = 0;
    for_each([&](u32 col, bool held) {
      if (kHasRuns && ++terms % kTermsPerRun == 0) {
        earlier_runs.extend(partial);
        partial = Row::Partial::empty();
      }
      auto own = Row::Partial::empty();
      own.add(row_.values(input_at(col)), 1);
      if (held) partial.extend(own);
    });
    if constexpr (kHasRuns) partial.extend(earlier_runs);
    return partial;
  }

  // `reduce` gives the row's Amax from this thread's. All the row's threads must call it, live or not.
  template <class Reduce>
  KJ_DEVICE void store(const typename Row::Partial& total, bool live, Reduce reduce) const {
    auto scale = row_.scale_from(total);
    if constexpr (Row::kNeedsAmax) {
      Amax amax{};
      for_each([&](u32 col, bool held) {
        if (held) amax.add(row_.result(input_at(col), row_.template load_weights<kWidth>(col), scale));
      });
      scale.amax = reduce(amax).magnitude;
    }
    for_each([&](u32 col, bool held) {
      const auto input = input_at(col);
      const auto result = row_.result(input, row_.template load_weights<kWidth>(col), scale);
      if (live && held && stores_inputs_) row_.template store_input<Reuse::normal>(col, input);
      row_.template store_result<Reuse::normal>(col, live && held, result, scale);
    });
    if (live && member_ == 0) row_.store_statistics(scale);
  }

 private:
  KJ_DEVICE auto input_at(u32 col) const {
    return row_.template load_input<kWidth, Reuse::normal, Phase::aligned>(col);
  }

  // Where the epilogue shuffles, a lane that holds no column takes the first and drops it.
  template <class Visit>
  KJ_DEVICE void for_each(Visit visit) const {
    constexpr u32 kPieces = Row::kVector / kWidth;
    constexpr u32 kStep = kThreads * Row::kVector;
    const u32 pieces = begin_ < end_ ? (end_ - begin_ + kStep - 1) / kStep * kPieces : 0;
    KJ_NO_UNROLL
    for (u32 piece = 0; piece < pieces + (Row::kPeeled ? 1 : 0); ++piece) {
      u32 col = begin_ + piece / kPieces * kStep + nth_ * Row::kVector + piece % kPieces * kWidth;
      bool held = col < end_;
      if (Row::kPeeled && piece == pieces) {
        const EdgeSlot edge(row_, member_);
        col = edge.col(0);
        held = edge.holds(0);
      }
      if (Row::kEpilogueShuffles || held) visit(held ? col : 0, held);
    }
  }

  const Row& row_;
  const bool stores_inputs_;
  const u32 begin_;
  const u32 end_;
  const u32 nth_;
  const u32 member_;
};

}  // namespace kj
