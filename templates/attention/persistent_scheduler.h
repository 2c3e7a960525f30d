// The work tiles of a block that stays on its SM. One whole warp runs it, and tells the others.
#pragma once

#include "attention/work_tile.h"
#include "device/warpgroup.h"

namespace kj::attention {

// A wide V makes kDvBlocks work tiles of each, with Config::kBlockDv columns of the output each.
template <class Config, class Tile, int kDvBlocks>
class PersistentScheduler {
 public:
  // It has at least one KV tile, even if that is all masked.
  struct Work : Tile {
    int first_column;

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
      const u32 dv_block = take_axis(index, kDvBlocks);
      const Tile tile = unplanned(index);
      if (tile.exists()) return with_columns(tile, dv_block);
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
    return {tile, static_cast<int>(dv_block) * Config::kBlockDv};
  }

  // Tiles go by L2 swizzle group, then by M block, then by pack. Groups run down and up the M blocks in turn,
  // so that the cost of causal tiles changes smoothly and ends at its least.
  KJ_DEVICE Tile unplanned(u32 index) const {
    const Schedule& schedule = args_.schedule;
    const u32 split = schedule.splits > 1 ? take_axis(index, schedule.splits) : 0;
    const u32 all_packs = (args_.cu_seqlens_q != nullptr ? 1 : args_.batch) * Tile::packs(args_);
    const u32 in_group = take_axis(index, schedule.swizzle_packs * schedule.m_blocks);
    const u32 packs_left = all_packs - index * schedule.swizzle_packs;
    const u32 packs = lesser(schedule.swizzle_packs, packs_left);
    const bool downwards = (packs_left - 1) / schedule.swizzle_packs % 2 == 0;
    const u32 m_block = downwards ? schedule.m_blocks - 1 - in_group / packs : in_group / packs;
    u32 batch = index * schedule.swizzle_packs + in_group % packs;
    const u32 pack = take_axis(batch, Tile::packs(args_));
    return Tile::unplanned(args_, batch, pack, m_block, split);
  }

  const Args& args_;
  u32 index_ = block_x();
  u32 stride_ = 2 * (args_.schedule.blocks - block_x()) - 1;
};

}  // namespace kj::attention
