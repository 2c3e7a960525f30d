// The `looped` variant: a block sweeps a row of any length twice, a tile at a time.
// rows/resident.h says what a Row is.
#pragma once

#include "device/reduce.h"
#include "device/vector.h"
#include "rows/position.h"

namespace kj {

template <class Row, int kBlockSize, int kSlots, int kX = 0>
struct LoopedRow {
  using Args = typename Row::Args;
  using Partial = typename Row::Partial;
  static constexpr int kThreads = kBlockSize;
  static constexpr u32 kStep = kThreads * Row::kVector;
  static constexpr u32 kTile = kStep * kSlots;

  // A thread's share of one tile. Only the tail, a row's last and partial tile, is masked.
  template <bool kTail>
  struct Tile {
    u32 first_col;
    u32 cols;
    typename Row::Input input[kSlots];

    KJ_DEVICE bool holds(int slot) const { return !kTail || first_col + slot * kStep < cols; }
    KJ_DEVICE u32 col(int slot) const { return holds(slot) ? first_col + slot * kStep : cols - Row::kVector; }

    template <Reuse kReuse>
    KJ_DEVICE void load(const Row& row) {
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) input[slot] = row.template load_input<kReuse>(col(slot));
    }

    KJ_DEVICE void add_to(Partial& running) const {
      Partial own{};
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        if (holds(slot)) own.add(input[slot], slot + 1);
      }
      if (holds(0)) running.extend(own);
    }

    KJ_DEVICE void store(const Row& row, const typename Row::Scale& scale) const {
      typename Row::Weights weights[kSlots];
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) weights[slot] = row.load_weights(col(slot));
      pin_loads();
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        if (holds(slot))
          row.template store<(kX & 4) ? Reuse::normal : Reuse::last_use>(col(slot), input[slot],
                                                                         weights[slot], scale);
      }
    }
  };

  static KJ_DEVICE void run(const Args& args) {
    const u64 row_number = block_number(args.grid);
    if (row_number >= args.grid.rows) return;
    const Row row(args, row_number);
    const u32 cols = Row::kCols != 0 ? Row::kCols : args.grid.cols;
    const u32 first_col = thread_index() * Row::kVector;
    const u32 tail_start = cols / kTile * kTile;

    Partial partial{};
    KJ_NO_UNROLL
    for (u32 start = 0; start < tail_start; start += kTile) {
      Tile<false> tile{start + first_col, cols, {}};
      tile.template load<Reuse::normal>(row);
      pin_loads();
      tile.add_to(partial);
    }

    // The tail stays in registers across the reduction.
    Tile<true> tail{tail_start + first_col, cols, {}};
    if (tail_start < cols) {
      tail.template load<Reuse::last_use>(row);
      pin_loads();
      tail.add_to(partial);
    }
    const auto scale = row.scale_from(team_total<kThreads, 1, false>(partial));
    if (tail_start < cols) tail.store(row, scale);

    // Backwards, the tiles read last come first, while L2 still has them. Marking each as used up
    // leaves the room to tiles that are still to come.
    KJ_NO_UNROLL
    for (u32 end = tail_start; end > 0; end -= kTile) {
      Tile<false> tile{end - kTile + first_col, cols, {}};
      tile.template load<Reuse::last_use>(row);
      tile.store(row, scale);
    }
    if (thread_index() == 0) row.store_statistics(scale);
  }
};

// The generic kernel: with neither width nor alignment compiled in, one binary serves every call.
template <class Row, int kBlockSize, int kSlots>
struct GenericRow {
  using Args = typename Row::Args;
  static constexpr int kThreads = kBlockSize;

  static KJ_DEVICE void run(const Args& args) {
    if (args.align == 16) {
      LoopedRow<typename Row::template WithAlign<16>, kThreads, kSlots>::run(args);
    } else {
      LoopedRow<typename Row::template WithAlign<1>, kThreads, kSlots>::run(args);
    }
  }
};

}  // namespace kj
