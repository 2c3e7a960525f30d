// Which work tiles a block gets. A work tile is some rows of one sequence, and the KV tiles that they see.
#pragma once

#include "attention/sequence.h"

namespace kj::attention {

// One work tile for each block, with packed GQA: its kRows rows are all the query heads of one KV head, query
// by query. Under split-KV it has a share of the keys.
template <class Config, int kRows>
struct SingleTileScheduler {
  // visit(sequence, kv_head, split)
  template <class Visit>
  static KJ_DEVICE void for_each(const Args& args, Visit visit) {
    u32 index = block_index();
    if (index >= args.schedule.work_tiles) return;

    const u32 split = Config::kSplitKv ? take_axis(index, args.schedule.splits) : 0;
    // The last rows see the most keys, so they start first.
    const u32 m_block = args.schedule.m_blocks - 1 - take_axis(index, args.schedule.m_blocks);
    const u32 kv_head = take_axis(index, args.kv_heads);
    const auto sequence = Sequence<Config>::template of_block<kRows, Config::kGqaGroup>(args, index, m_block);
    if (sequence.first_row < sequence.queries * Config::kGqaGroup) visit(sequence, kv_head, split);
  }

  static KJ_DEVICE Range share_of(const Args& args, const Range& tiles, u32 split) {
    if constexpr (!Config::kSplitKv) return tiles;
    const u32 count = greater(tiles.end - tiles.begin, 0);
    const auto border = [&](u32 nth) {
      return tiles.begin + static_cast<int>(nth * (count / args.schedule.splits) +
                                            lesser(nth, count % args.schedule.splits));
    };
    return {border(split), border(split + 1)};
  }
};

// A block stays on its SM and takes many work tiles, each kRows queries of one head and kBlockDv columns of
// their output.
template <class Config, int kRows>
struct PersistentScheduler {
  static constexpr int kDvBlocks = ceil_div(Config::kHeadDimV, Config::kBlockDv);

  // It has at least one KV tile, even if that is all masked, and its last is never skipped.
  struct WorkTile {
    Sequence<Config> sequence;
    int head;
    int first_column;
    Range tiles;  // empty after the block's last work tile
  };

  // Each round deals the tiles out in the opposite order to the last, which evens the load.
  template <class Visit>
  static KJ_DEVICE void for_each(const Args& args, Visit visit) {
    u32 place = block_x();
    KJ_NO_UNROLL
    for (u32 first = 0; first + place < args.schedule.work_tiles;
         first += args.schedule.blocks, place = args.schedule.blocks - 1 - place) {
      const WorkTile work = at(args, first + place);
      if (work.sequence.first_row < work.sequence.queries) visit(work);
    }
  }

 private:
  // Tiles go by L2 swizzle group, then by M block, then by head. Groups run down and up the M blocks in turn,
  // so that the cost of causal tiles changes smoothly and ends at its least.
  static KJ_DEVICE WorkTile at(const Args& args, u32 index) {
    const u32 dv_block = take_axis(index, kDvBlocks);
    const u32 all_heads = args.cu_seqlens_q != nullptr ? args.heads : args.batch * args.heads;
    const u32 in_group = take_axis(index, args.schedule.swizzle_heads * args.schedule.m_blocks);
    const u32 heads_left = all_heads - index * args.schedule.swizzle_heads;
    const u32 heads = lesser(args.schedule.swizzle_heads, heads_left);
    const bool downwards = (heads_left - 1) / args.schedule.swizzle_heads % 2 == 0;
    const u32 m_block = downwards ? args.schedule.m_blocks - 1 - in_group / heads : in_group / heads;
    u32 batch = index * args.schedule.swizzle_heads + in_group % heads;
    const int head = take_axis(batch, args.heads);

    WorkTile work{Sequence<Config>::template of_block<kRows, 1>(args, batch, m_block), head,
                  static_cast<int>(dv_block) * Config::kBlockDv};
    const int first = work.sequence.first_row;
    work.tiles = work.sequence.tiles_of(args, first, lesser(first + kRows, work.sequence.queries) - 1);
    work.tiles.end = greater(work.tiles.end, work.tiles.begin + 1);
    return work;
  }
};

}  // namespace kj::attention
