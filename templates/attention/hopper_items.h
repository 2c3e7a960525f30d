// What the `hopper` variant's producer and consumers share: the items of work, and the buffers between them.
#pragma once

#include "attention/softmax.h"
#include "device/warpgroup.h"

namespace kj::attention {

// Some queries of one head, and a slice of the output's columns. It has at least one tile, even if that is
// all hidden, and its last tile is never skipped.
template <class Config>
struct WorkTile {
  static constexpr int kRows = Config::kConsumers * kWarpgroupRows;
  static constexpr int kSlices = ceil_div(Config::kHeadDimV, Config::kBlockDv);

  Sequence<Config> sequence;
  int head;
  int first_column;
  Range tiles;  // empty after the block's last item

  KJ_DEVICE bool has_rows() const { return sequence.first_row < sequence.queries; }
  KJ_DEVICE Rows rows_from(int query, int count) const { return {{query, query + count - 1}, {head, head}}; }

  // Items go by section, then by row block, then by head. Sections run down and up the row blocks in turn,
  // so that the cost of causal items changes smoothly and ends at its least.
  static KJ_DEVICE WorkTile at(const Args& args, u32 index) {
    const u32 slice = take_axis(index, kSlices);
    const u32 all_heads = args.cu_seqlens_q != nullptr ? args.heads : args.batch * args.heads;
    const u32 in_section = take_axis(index, args.swizzle_heads * args.m_blocks);
    const u32 heads_left = all_heads - index * args.swizzle_heads;
    const u32 heads = lesser(args.swizzle_heads, heads_left);
    const bool downwards = (heads_left - 1) / args.swizzle_heads % 2 == 0;
    const u32 row_block = downwards ? args.m_blocks - 1 - in_section / heads : in_section / heads;
    u32 batch = index * args.swizzle_heads + in_section % heads;
    const int head = take_axis(batch, args.heads);

    WorkTile item{Sequence<Config>::template of_block<kRows, 1>(args, batch, row_block), head,
                  static_cast<int>(slice) * Config::kBlockDv};
    const int first = item.sequence.first_row;
    item.tiles = item.sequence.tiles_of(args, first, lesser(first + kRows, item.sequence.queries) - 1);
    item.tiles.end = greater(item.tiles.end, item.tiles.begin + 1);
    return item;
  }

  // This block's. Each round deals the items out in the opposite order to the last, which evens the load.
  template <class Visit>
  static KJ_DEVICE void for_each(const Args& args, Visit visit) {
    u32 place = block_x();
    KJ_NO_UNROLL
    for (u32 first = 0; first + place < args.work_tiles; first += gridDim.x, place = gridDim.x - 1 - place) {
      const WorkTile item = at(args, first + place);
      if (item.has_rows()) visit(item);
    }
  }
};

template <class Config, bool kMasked>
struct Buffers {
  using T = typename Config::Operand;
  static constexpr int kSlabColumns = SwizzledTile<T, 8>::kColumns;
  static constexpr int kKeySlabs = ceil_div(Config::kHeadDim, kSlabColumns);
  static constexpr int kValueSlabs = ceil_div(Config::kBlockDv, kSlabColumns);

  SwizzledTile<T, WorkTile<Config>::kRows> queries[Config::kQueryStages][kKeySlabs];
  SwizzledTile<T, Config::kBlockN> keys[Config::kStages][kKeySlabs];
  SwizzledTile<T, Config::kBlockN> values[Config::kStages][kValueSlabs];
  WorkTile<Config> items[Config::kQueryStages];  // travel with the queries
  int tiles[Config::kStages];                    // travel with the keys, where masks may skip some
  Pipeline<Config::kQueryStages, true> query_ring;
  Pipeline<Config::kStages, kMasked> key_ring;
  Pipeline<Config::kStages> value_ring;
  Mbarrier last_values;  // for a tile whose end the producer has to zero
};

}  // namespace kj::attention
