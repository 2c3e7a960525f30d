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
    follow_earlier_kernel();
    const u64 row_number = block_x() / kParts;
    const u32 part = block_x() % kParts;
    const Row row(args, row_number);
    const u32 length = (row.body_end() - row.body_begin() + kParts * kGrain - 1) / (kParts * kGrain) * kGrain;
    const u32 begin = row.body_begin() + part * length;
    const u32 member = part * kThreads + thread_index();
    Sweeps<Row, Config> sweeps(row, begin, lesser(begin + length, row.body_end()), member);
    Partial* partials = static_cast<Partial*>(args.workspace) + row_number * kParts;

    if constexpr (kSecond) {
      sweeps.template load_last<Reuse::last_use>();
      const auto scale = scale_from(row, partials);
      sweeps.store(scale);
      if (member == 0) row.store_statistics(scale);
    } else {
      auto total = sweeps.total();
      if constexpr (Row::kMayOverflow) {
        if (total.unit == kShrink) total.partial = total.partial.marked();
      }
      if (thread_index() == 0) partials[part] = total.partial;
    }
  }

 private:
  static KJ_DEVICE typename Row::Scale scale_from(const Row& row, const Partial* partials) {
    if constexpr (Row::kMayOverflow) {
      KJ_NO_UNROLL
      for (float unit = 1.0F;; unit = kShrink) {
        const Partial total =
            merged<kParts, false>(partials, [=](const Partial& stored) { return stored.in_unit(unit); });
        if (unit == kShrink || !total.overflowed()) return row.scale_from(total, unit);
      }
    } else {
      return row.scale_from(merged<kParts, false>(partials), 1.0F);
    }
  }
};

template <class Row, class Config>
using SplitGather = SplitRow<Row, Config, false>;
template <class Row, class Config>
using SplitStore = SplitRow<Row, Config, true>;

}  // namespace kj
