// The `persistent` and `multi_row` variants: a team of threads holds a row in registers, so it is read once.
//
// A Row gives the skeleton its op: load_input and load_weights for one vector of columns, a Partial that
// takes inputs in, scale_from for their total, and store, the epilogue. norm/norm.h is one.
#pragma once

#include "device/reduce.h"
#include "device/vector.h"
#include "rows/position.h"

namespace kj {

template <class Row, int kTeamSize, int kRowsPerBlock, int kX = 0>
struct ResidentRows {
  using Args = typename Row::Args;
  static constexpr int kThreads = kTeamSize * kRowsPerBlock;

  // A thread holds every kTeamSize-th vector of the row, one to a slot. Only the last slot can be empty.
  static constexpr int kStep = kTeamSize * Row::kVector;
  static constexpr int kSlots = (Row::kCols + kStep - 1) / kStep;
  static constexpr bool kFull = Row::kCols % kStep == 0;

  // With few loads a lane, other teams hide the wait better than a scheduling barrier does.
  static constexpr bool kPinLoads = kRowsPerBlock == 1 || kSlots > 3;

  static KJ_DEVICE void run(const Args& args) {
    const u32 member = kRowsPerBlock == 1 ? thread_index() : thread_index() % kTeamSize;
    const u32 team = kRowsPerBlock == 1 ? 0 : thread_index() / kTeamSize;
    const u64 row_number = block_number(args.grid) * kRowsPerBlock + team;

    // Spare teams and empty slots load the last row or vector again and drop it. Thus no load is behind a
    // branch, and the whole block reaches the reduction.
    const Row row(args, lesser(row_number, args.grid.rows - 1));
    const u32 first_col = member * Row::kVector;
    const auto holds = [&](int slot) {
      return kFull || slot + 1 < kSlots || first_col + slot * kStep < Row::kCols;
    };
    const auto col = [&](int slot) -> u32 {
      return holds(slot) ? first_col + slot * kStep : Row::kCols - Row::kVector;
    };

    typename Row::Input input[kSlots];
    typename Row::Weights weights[kSlots];
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot)
      input[slot] = row.template load_input<(kX & 1) ? Reuse::once : Reuse::normal>(col(slot));
    if constexpr (!(kX & 2)) {
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) weights[slot] = row.load_weights(col(slot));
    }
    if constexpr (kPinLoads) pin_loads();

    typename Row::Partial partial{};
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (holds(slot)) partial.add(input[slot], slot + 1);
    }
    const auto scale = row.scale_from(team_total<kTeamSize, kRowsPerBlock, kFull>(partial));

    if (row_number >= args.grid.rows) return;
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if constexpr (!(kX & 8)) input[slot].drop_conversions();
      if constexpr (kX & 2) weights[slot] = row.load_weights(col(slot));
      if (holds(slot))
        row.template store<(kX & 4) ? Reuse::last_use : Reuse::normal>(col(slot), input[slot], weights[slot],
                                                                       scale);
    }
    if (member == 0) row.store_statistics(scale);
  }
};

}  // namespace kj
