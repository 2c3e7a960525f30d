// The steps of tile.h once more, for a row whose total has overflowed: see device/statistics.h.
//
// They come last in a kernel, and take a vector at a time from memory, so that other rows pay nothing for
// them in registers or latency.
#pragma once

#include "rows/tile.h"

namespace kj {

// This thread's share of the columns from `begin` to `end`, as the nth of kThreads that take them.
template <class Row, int kThreads>
class ShrunkRow {
 public:
  // `row` is shrunk already. `member` counts this thread among all that work on it.
  KJ_DEVICE ShrunkRow(const Row& row, bool inputs_are_stored, u32 begin, u32 end, u32 nth, u32 member)
      : row_(row),
        edges_(row_, member),
        stores_inputs_(!inputs_are_stored),
        begin_(begin),
        end_(end),
        nth_(nth),
        member_(member) {}

  KJ_DEVICE typename Row::Partial gather() const {
    auto partial = Row::Partial::empty();
    for_each_vector([&](auto& tile) {
      if (!tile.is_empty()) partial.extend(tile.partial());
    });
    edges_.add_to(partial);
    return partial;
  }

  // `reduce` gives the row's Amax from this thread's. All the row's threads must call it, live or not.
  template <class Reduce>
  KJ_DEVICE void store(const typename Row::Partial& total, bool live, Reduce reduce) {
    auto scale = row_.scale_from(total);
    if constexpr (Row::kNeedsAmax) {
      Amax amax{};
      for_each_vector([&](auto& tile) {
        tile.load_weights();
        tile.raise(amax, scale);
      });
      edges_.raise(amax, scale);
      scale.amax = reduce(amax).magnitude;
    }
    for_each_vector([&](auto& tile) {
      tile.template store_inputs<Reuse::normal>(live && stores_inputs_);
      tile.template store<Reuse::normal, true>(scale, live);
    });
    edges_.store_inputs(live && stores_inputs_);
    edges_.store(scale, live);
    if (live && member_ == 0) row_.store_statistics(scale);
  }

 private:
  template <class Visit>
  KJ_DEVICE void for_each_vector(Visit visit) const {
    KJ_NO_UNROLL
    for (u32 first = begin_; first < end_; first += kThreads * Row::kVector) {
      Tile<Row, VectorSlots<Row::kVector, 0, 1, 0>> tile(row_, {first + nth_ * Row::kVector, end_});
      tile.template load_inputs<Reuse::normal>();
      visit(tile);
    }
  }

  const Row& row_;
  Edges<Row> edges_;
  const bool stores_inputs_;
  const u32 begin_;
  const u32 end_;
  const u32 nth_;
  const u32 member_;
};

}  // namespace kj
