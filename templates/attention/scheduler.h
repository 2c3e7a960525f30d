// Which work tiles a block gets.
#pragma once

#include "attention/work_tile.h"

namespace kj::attention {

// One for each block, so that the GPU's own scheduler evens out the load.
template <class Config, class Work>
struct SingleTileScheduler {
  // False if this block has none.
  static KJ_DEVICE bool find(const Args& args, Work& work) {
    const Schedule& schedule = args.schedule;
    u32 index = block_index();
    if (Work::is_planned(args)) {
      const Plan plan = *schedule.plan;
      if (index >= plan.tiles * Work::packs(args)) return false;
      work = Work::planned(args, plan, index);
      return true;
    }
    if (index >= schedule.work_tiles) return false;
    if (Work::shares_splits(args)) {
      work = Work::of_shared_splits(args, index);
      return work.exists();
    }
    const u32 split = Config::kSplitKv ? take_axis(index, schedule.splits) : 0;
    // The last rows see the most keys, so they start first.
    const u32 m_block = schedule.m_blocks - 1 - take_axis(index, schedule.m_blocks);
    const u32 pack = take_axis(index, Work::packs(args));
    work = Work::unplanned(args, index, pack, m_block, split);
    return work.exists();
  }
};

}  // namespace kj::attention
