// How a producer warp fetches a KV tile by TMA: one box, or one for each page, in each swizzled tile.
//
// A Hopper loader is made for one KV tile, which starts its page lookups. `load` then fills a stage with
// kTiles tiles of K or V, and completes the stage's barrier. P is 0 past the sequence's end, but the memory
// there may hold NaN, so what serves as V gets zeros.
#pragma once

#include "attention/hopper_storage.h"

namespace kj::attention {

struct KvOperand {
  const TensorMap& map;
  const View& view;
  int first_column;
  int head_dim;
  bool serves_as_v;
  Reuse reuse;
};

// A tensor map has one position along an axis that is broadcast.
KJ_DEVICE int along(i64 stride, int position) { return stride == 0 ? 0 : position; }

template <class Config, class Storage>
class TmaKvLoader {
 public:
  KJ_DEVICE TmaKvLoader(const Args& args, const typename Storage::Work& work, int tile)
      : rows_(clamp(work.sequence.keys - work.sequence.tile_start(tile), 0, Config::kBlockN)),
        head_(work.kv_head()) {
    const Sequence<Config>& sequence = work.sequence;
    const int key = sequence.tile_start(tile) + first_row();
    if constexpr (Config::kPageSize == 0) {
      token_ = sequence.first_key + key;
      outer_ = sequence.batch;
    } else {
      const auto table = sequence.block_table(args);
      token_ = first_row() < rows_ ? table.slot_in_page(key) : Config::kPageSize;
      outer_ = first_row() < rows_ ? table.page_of(sequence.batch, key) : 0;
    }
  }

  // `zeroed` counts this block's tiles that had to be zeroed.
  template <int kTiles, bool kRaw, class Tile>
  KJ_DEVICE void load(Tile* stage, Mbarrier& full, const KvOperand& from, Storage& storage,
                      u32& zeroed) const {
    const bool zeroes = from.serves_as_v && reads_past_end();
    Mbarrier& landed = zeroes ? storage.last_v : full;
    if (lane_index() == 0) landed.arrive_expect_tx(kTiles * sizeof *stage);
    sync_warp();
    if (first_row() < Config::kBlockN) {
      KJ_UNROLL
      for (int i = 0; i < kTiles; ++i) {
        tma_load(stage[i].at[first_row()], from.map, landed, from.first_column + i * Tile::kColumns, token_,
                 along(from.view.head_stride, head_), along(from.view.outer_stride, outer_), from.reuse);
      }
    }
    if (zeroes) {
      landed.wait(zeroed++ % 2);
      zero_past_end<kTiles>(stage);
      if (lane_index() == 0) full.arrive();
    }
    // Lanes read a raw stage, so each of these arrives too, which lets racecheck see the order.
    if constexpr (kRaw) full.arrive();
  }

 private:
  template <int kTiles, class Tile>
  KJ_DEVICE void zero_past_end(Tile* stage) const {
    KJ_NO_UNROLL
    for (int piece = 8 * rows_ + lane_index(); piece < 8 * Config::kBlockN; piece += kWaveSize) {
      KJ_UNROLL
      for (int i = 0; i < kTiles; ++i) reinterpret_cast<uint4*>(stage[i].at)[piece] = {};
    }
    fence_proxy_async();
    sync_warp();
  }

  // Of this lane's box.
  static KJ_DEVICE int first_row() { return lane_index() * Config::kPageRun; }

  // TMA itself gives zeros past the end of a dense tensor, and for a page that the sequence does not have.
  KJ_DEVICE bool reads_past_end() const {
    if constexpr (Config::kPageSize != 0) return rows_ % Config::kPageRun != 0;
    return rows_ < (Config::kVarlen ? Config::kBlockN : 1);
  }

  int rows_;  // that the sequence has
  int head_;
  int token_;
  int outer_;
};

}  // namespace kj::attention
