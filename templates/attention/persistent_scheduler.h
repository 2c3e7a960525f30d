// The work tiles of a block that stays on its SM. One whole warp runs it, and tells the others.
#pragma once

#include "attention/work_tile.h"
#include "device/warpgroup.h"

namespace kj::attention {

// A wide V makes kDvBlocks work tiles of each, with Config::kBlockDv columns of the output each.
template <class Config, class Tile, int kDvBlocks, int kConsumerRows>
class PersistentScheduler {
 public:
  // It has at least one KV tile, even if that is all masked.
  struct Work : Tile {
    int first_column;
    int consumers;  // that take part

    KJ_DEVICE bool is_end() const { return this->tiles.end == 0; }
  };

  explicit KJ_DEVICE PersistentScheduler(const Args& args) : args_(args) {}

  KJ_DEVICE Work next() {
    if (Tile::is_planned(args_)) {
      const Plan plan = *args_.schedule.plan;
      u32 index = uniform(index_);
      const u32 dv_block = take_axis(index, kDvBlocks);
      if (index >= plan.tiles * Tile::packs(args_)) return {};
      return with_columns(Tile::planned(args_, plan, index), dv_block);
    }
    KJ_NO_UNROLL
    while (index_ < args_.schedule.work_tiles) {
      u32 index = index_;
      // Each round deals the tiles out in the opposite order to the last, which evens the load.
      index_ += stride_;
      stride_ = 2 * args_.schedule.blocks - stride_;
      const Range consumers = take_part(index);
      const u32 dv_block = take_axis(index, kDvBlocks);
      Work work = with_columns(
          Tile::shares_splits(args_) ? Tile::of_shared_splits(args_, index) : unplanned(index), dv_block);
      work.sequence.first_row += consumers.begin * kConsumerRows;
      work.consumers = consumers.end - consumers.begin;
      if (work.exists()) return work;
    }
    return {};
  }

  // Once between two calls of `next`. Planned tiles go to the blocks in the order of these calls, so the
  // later it comes the more even the load, and the earlier the better its round trip is hidden.
  KJ_DEVICE void reserve() {
    if (Tile::is_planned(args_) && lane_index() == 0)
      index_ = args_.schedule.blocks + atomicAdd(&args_.schedule.plan->taken, 1U);
  }

 private:
  static KJ_DEVICE Work with_columns(Tile tile, u32 dv_block) {
    tile.tiles.end = greater(tile.tiles.end, tile.tiles.begin + 1);
    return {tile, static_cast<int>(dv_block) * Config::kBlockDv, Config::kConsumers};
  }

  // The consumers whose rows of a work tile this index stands for. It becomes that work tile's own.
  KJ_DEVICE Range take_part(u32& index) const {
    const TileOrder& order = args_.schedule.order;
    if (!Config::kHasParts || index < order.whole_tiles) return {0, Config::kConsumers};
    const int each = ceil_div(Config::kConsumers, order.parts);
    index -= order.whole_tiles;
    const int first = take_axis(index, order.parts) * each;
    index += order.whole_tiles;
    return {first, lesser(first + each, Config::kConsumers)};
  }

  // Groups run down and up the M blocks in turn, so that the cost of causal tiles changes smoothly and ends
  // at its least.
  KJ_DEVICE Tile unplanned(u32 index) const {
    const Schedule& schedule = args_.schedule;
    const TileOrder& order = schedule.order;
    u32 split = 0;
    if (const u32 unsplit = schedule.unsplit_sequences * order.sequence_packs;
        schedule.splits > 1 && index >= unsplit) {
      index -= unsplit;
      split = take_axis(index, schedule.splits);
      index += unsplit;
    }
    u32 nth_block = take_axis(index, order.group_tiles);
    const u32 in_group =
        take_axis(nth_block, index == order.last_group ? order.last_group_packs : order.group_packs);
    const u32 m_block = (order.last_group - index) % 2 == 0 ? schedule.m_blocks - 1 - nth_block : nth_block;
    u32 batch = index * order.group_packs + in_group;
    const u32 pack = take_axis(batch, order.sequence_packs);
    return Tile::unplanned(args_, batch, pack, m_block, split);
  }

  const Args& args_;
  u32 index_ = block_x();
  u32 stride_ = 2 * (args_.schedule.blocks - block_x()) - 1;
};

}  // namespace kj::attention
