// The `hopper` variant's first warpgroup. One warp each fetches queries, keys and values, so that none waits
// for another's buffer. With a mask, all four look for the tiles that it leaves.
#pragma once

#include "attention/hopper_items.h"

namespace kj::attention {

template <class Config, class OwnScores>
class Producer {
  using OwnBuffers = Buffers<Config, OwnScores::kMasked>;

 public:
  KJ_DEVICE Producer(const HopperArgs& args, OwnBuffers& buffers)
      : maps_(args), args_(args.rest), buffers_(buffers) {}

  KJ_DEVICE void run() {
    const int role = uniform(warp_index());
    if (role > kValues && !OwnScores::kMasked) return;
    WorkTile<Config>::for_each(args_, [&](const WorkTile<Config>& item) {
      if (role == kQueries) fetch_queries(item);
      if (role == kQueries && !OwnScores::kMasked) return;
      KJ_NO_UNROLL
      for (int tile = item.tiles.begin; tile < item.tiles.end; ++tile) {
        if (tile + 1 < item.tiles.end && !shows_any(item, tile)) continue;
        if (role == kKeys) fetch_keys(item, tile);
        if (role == kValues) fetch_values(item, tile);
      }
    });
    if (role == kQueries && warp_lane() == 0) {
      Mbarrier& filled = buffers_.query_ring.await_empty(query_cursor_);
      buffers_.items[query_cursor_.stage].tiles = {};
      filled.arrive();
    }
  }

 private:
  enum Role { kQueries, kKeys, kValues };
  static constexpr int kVoteBarrier = 15;
  static constexpr int kColumns = OwnBuffers::kSlabColumns;

  // A map has one position along an axis that is broadcast.
  static KJ_DEVICE int along(i64 stride, int position) { return stride == 0 ? 0 : position; }

  KJ_DEVICE bool shows_any(const WorkTile<Config>& item, int tile) const {
    if constexpr (!OwnScores::kMasked) return true;
    return OwnScores{args_, item.sequence}.template shows_any<WorkTile<Config>::kRows, kWarpgroupSize>(
        tile, item.rows_from(item.sequence.first_row, WorkTile<Config>::kRows),
        [&](int nth) { return Row{item.sequence.first_row + nth, item.head}; },
        [](bool vote) { return any_in_warpgroup(kVoteBarrier, vote); });
  }

  KJ_DEVICE void fetch_queries(const WorkTile<Config>& item) {
    const Sequence<Config>& sequence = item.sequence;
    if (warp_lane() == 0) {
      auto& slabs = buffers_.queries[query_cursor_.stage];
      Mbarrier& filled = buffers_.query_ring.await_empty(query_cursor_);
      buffers_.items[query_cursor_.stage] = item;
      filled.arrive_expecting(sizeof slabs);
      KJ_UNROLL
      for (int i = 0; i < OwnBuffers::kKeySlabs; ++i) {
        tma_load(slabs + i, maps_.q, filled, i * kColumns, sequence.first_query + sequence.first_row,
                 along(args_.q.head_stride, item.head), along(args_.q.outer_stride, sequence.batch));
      }
    }
    sync_warp();
    query_cursor_.advance();
  }

  KJ_DEVICE void fetch_keys(const WorkTile<Config>& item, int tile) {
    const Box box = box_of(item, tile, args_.k);
    Mbarrier& filled = buffers_.key_ring.await_empty(cursor_);
    if (OwnScores::kMasked && warp_lane() == 0) buffers_.tiles[cursor_.stage] = tile;
    copy_tile(buffers_.keys[cursor_.stage], maps_.k, filled, 0, box);
    cursor_.advance();
  }

  // Values past the sequence's end get no weight, but they may be NaN, so they are zeroed.
  KJ_DEVICE void fetch_values(const WorkTile<Config>& item, int tile) {
    const Box box = box_of(item, tile, args_.v);
    auto& slabs = buffers_.values[cursor_.stage];
    Mbarrier& filled = buffers_.value_ring.await_empty(cursor_);
    cursor_.advance();
    const int rows = greater(item.sequence.keys - tile * Config::kBlockN, 0);
    const bool zeroes = rows < (Config::kVarlen ? Config::kBlockN : 1);
    copy_tile(slabs, maps_.v, zeroes ? buffers_.last_values : filled, item.first_column, box);
    if (!zeroes) return;

    buffers_.last_values.await(zeroed_tiles_++ % 2);
    for (auto& slab : slabs) {
      auto* pieces = reinterpret_cast<uint4*>(slab.at);
      for (int piece = 8 * rows + warp_lane(); piece < 8 * Config::kBlockN; piece += kWarpSize)
        pieces[piece] = {};
    }
    fence_proxy_async();
    sync_warp();
    if (warp_lane() == 0) filled.arrive();
  }

  // This lane's part of a tile: all of it, or what lies in one page.
  struct Box {
    int token;
    int head;
    int outer;
  };

  KJ_DEVICE Box box_of(const WorkTile<Config>& item, int tile, const View& view) const {
    const Sequence<Config>& sequence = item.sequence;
    const int key = tile * Config::kBlockN + warp_lane() * Config::kPageRun;
    Box box{sequence.first_key + key, along(view.head_stride, item.head / Config::kGqaGroup), sequence.batch};
    if constexpr (Config::kPageSize != 0) {
      const bool exists = key < lesser(sequence.keys, (tile + 1) * Config::kBlockN);
      box = {exists ? key % Config::kPageSize : Config::kPageSize, box.head,
             exists ? sequence.page_of(args_, key) : 0};
    }
    box.outer = along(view.outer_stride, box.outer);
    return box;
  }

  template <class Slabs>
  static KJ_DEVICE void copy_tile(Slabs& slabs, const TensorMap& map, Mbarrier& filled, int first_column,
                                  const Box& box) {
    if (warp_lane() == 0) filled.arrive_expecting(sizeof slabs);
    sync_warp();
    if (warp_lane() >= Config::kBlockN / Config::kPageRun) return;
    KJ_UNROLL
    for (u32 i = 0; i < sizeof slabs / sizeof *slabs; ++i) {
      tma_load(slabs[i].at[warp_lane() * Config::kPageRun], map, filled, first_column + i * kColumns,
               box.token, box.head, box.outer);
    }
  }

  const HopperArgs& maps_;
  const Args& args_;
  OwnBuffers& buffers_;
  PipelineState<Config::kQueryStages> query_cursor_;
  PipelineState<Config::kStages> cursor_;  // of this warp's keys or values
  u32 zeroed_tiles_ = 0;
};

}  // namespace kj::attention
