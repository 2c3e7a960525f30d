// The `split` variant, for a few long rows: each sweep of `looped` is a kernel, with many blocks to a row.
// The first leaves each block's partial in the workspace, and every block of the second merges its row's.
#pragma once

#include "rows/looped.h"

namespace kj {

template <class Row, class Config, bool kSecond>
struct SplitRow {
  using Args = typename Row::Args;
  using Partial = typename Row::Partial;
  static constexpr int kThreads = Config::kTeamSize;
  static constexpr int kParts = Config::kBlocksPerRow;
  // Parts begin on a cache line, and never inside a group of quantized columns.
  static constexpr u32 kGrain = 32 * Row::kVector;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    const u64 row_number = block_x() / kParts;
    const u32 part = block_x() % kParts;
    const Row row(args, row_number);
    const u32 length = (row.body_end() - row.body_begin() + kParts * kGrain - 1) / (kParts * kGrain) * kGrain;
    const u32 begin = row.body_begin() + part * length;
    const u32 member = part * kThreads + thread_index();
    const u32 end = lesser(begin + length, row.body_end());
    Sweeps<Row, Config> sweeps(row, begin, end, member);
    Partial* partials = static_cast<Partial*>(args.workspace) + row_number * kParts;
    using Shrunk = ShrunkRow<Row, kThreads>;

    if constexpr (kSecond) {
      sweeps.template load_last<Reuse::last_use>();
      const Partial total = total_in(1.0F, partials);
      if constexpr (Row::kMayOverflow) {
        if (total.overflowed()) {
          return Shrunk(row.shrunk(false), false, begin, end, thread_index(), member)
              .store(total_in(kShrink, partials), true, AsStored{});
        }
      }
      const auto scale = row.scale_from(total);
      sweeps.store(scale);
      if (member == 0) row.store_statistics(scale);
    } else {
      const Partial total = team_total<kThreads, 1, false>(sweeps.gather());
      if (thread_index() == 0) partials[part] = total;
      if constexpr (Row::kMayOverflow) {
        if (!total.overflowed()) return;
        const Partial shrunk = team_total<kThreads, 1, false>(
            Shrunk(row.shrunk(false), false, begin, end, thread_index(), member).gather(), 1);
        if (thread_index() == 0) partials[part] = shrunk.marked();
      }
    }
  }

 private:
  static KJ_DEVICE Partial total_in(float unit, const Partial* partials) {
    if constexpr (Row::kMayOverflow) {
      return merged<kParts, false>(partials, [=](const Partial& stored) { return stored.in_unit(unit); });
    } else {
      return merged<kParts, false>(partials);
    }
  }
};

template <class Row, class Config>
using SplitGather = SplitRow<Row, Config, false>;
template <class Row, class Config>
using SplitStore = SplitRow<Row, Config, true>;

}  // namespace kj
