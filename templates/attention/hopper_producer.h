// The `hopper` variant's first warpgroup. One warp each issues the TMA of Q, K and V, so that none waits for
// another's stage. With a mask, all four look for the tiles that it leaves visible.
#pragma once

#include "attention/hopper_storage.h"
#include "attention/scores.h"

namespace kj::attention {

template <class Config, class Storage, class OwnScores>
class Producer {
  using WorkTile = typename Storage::WorkTile;

 public:
  KJ_DEVICE Producer(const HopperArgs& args, Storage& storage)
      : maps_(args), args_(args.rest), storage_(storage) {}

  KJ_DEVICE void run() {
    const int role = uniform(wave_index());
    if (role > kV && !OwnScores::kMasked) return;
    Storage::Scheduler::for_each(args_, [&](const WorkTile& work) {
      if (role == kQ) load_q(work);
      if (role == kQ && !OwnScores::kMasked) return;
      KJ_NO_UNROLL
      for (int tile = work.tiles.begin; tile < work.tiles.end; ++tile) {
        if (tile + 1 < work.tiles.end && !any_visible(work, tile)) continue;
        if (role == kK) load_k(work, tile);
        if (role == kV) load_v(work, tile);
      }
    });
    if (role == kQ && lane_index() == 0) {
      Mbarrier& full = storage_.q_pipeline.wait_empty(q_state_);
      storage_.work[q_state_.stage].tiles = {};
      full.arrive();
    }
  }

 private:
  enum Role { kQ, kK, kV };
  static constexpr int kVoteBarrier = 15;
  static constexpr int kColumns = Storage::kSwizzleColumns;

  // A tensor map has one position along an axis that is broadcast.
  static KJ_DEVICE int along(i64 stride, int position) { return stride == 0 ? 0 : position; }

  KJ_DEVICE bool any_visible(const WorkTile& work, int tile) const {
    if constexpr (!OwnScores::kMasked) return true;
    return OwnScores{args_, work.sequence}.template any_visible<Storage::kBlockM, kWarpgroupSize>(
        tile, Rows::of_head(work.head, work.sequence.first_row, Storage::kBlockM),
        [&](int nth) { return Row{work.sequence.first_row + nth, work.head}; },
        [](bool vote) { return any_in_warpgroup(kVoteBarrier, vote); });
  }

  KJ_DEVICE void load_q(const WorkTile& work) {
    const Sequence<Config>& sequence = work.sequence;
    if (lane_index() == 0) {
      auto& stage = storage_.q[q_state_.stage];
      Mbarrier& full = storage_.q_pipeline.wait_empty(q_state_);
      storage_.work[q_state_.stage] = work;
      full.arrive_expect_tx(sizeof stage);
      KJ_UNROLL
      for (int i = 0; i < Storage::kQkTiles; ++i) {
        tma_load(stage + i, maps_.q, full, i * kColumns, sequence.first_query + sequence.first_row,
                 along(args_.q.head_stride, work.head), along(args_.q.outer_stride, sequence.batch));
      }
    }
    sync_warp();
    q_state_.advance();
  }

  KJ_DEVICE void load_k(const WorkTile& work, int tile) {
    const Box box = box_of(work, tile, args_.k);
    Mbarrier& full = storage_.k_pipeline.wait_empty(state_);
    if (OwnScores::kMasked && lane_index() == 0) storage_.kv_tile[state_.stage] = tile;
    load_stage(storage_.k[state_.stage], maps_.k, full, 0, box);
    state_.advance();
  }

  // P is 0 past the sequence's end, but V may be NaN there, so it is zeroed.
  KJ_DEVICE void load_v(const WorkTile& work, int tile) {
    const Box box = box_of(work, tile, args_.v);
    auto& stage = storage_.v[state_.stage];
    Mbarrier& full = storage_.v_pipeline.wait_empty(state_);
    state_.advance();
    const int rows = greater(work.sequence.keys - tile * Config::kBlockN, 0);
    const bool zeroes = rows < (Config::kVarlen ? Config::kBlockN : 1);
    load_stage(stage, maps_.v, zeroes ? storage_.last_v : full, work.first_column, box);
    if (!zeroes) return;

    storage_.last_v.wait(zeroed_tiles_++ % 2);
    for (auto& swizzled : stage) {
      auto* pieces = reinterpret_cast<uint4*>(swizzled.at);
      for (int piece = 8 * rows + lane_index(); piece < 8 * Config::kBlockN; piece += kWaveSize)
        pieces[piece] = {};
    }
    fence_proxy_async();
    sync_warp();
    if (lane_index() == 0) full.arrive();
  }

  // This lane's part of a KV tile: all of it, or what lies in one page.
  struct Box {
    int token;
    int head;
    int outer;
  };

  KJ_DEVICE Box box_of(const WorkTile& work, int tile, const View& view) const {
    const Sequence<Config>& sequence = work.sequence;
    const int key = tile * Config::kBlockN + lane_index() * Config::kPageRun;
    Box box{sequence.first_key + key, along(view.head_stride, work.head / Config::kGqaGroup), sequence.batch};
    if constexpr (Config::kPageSize != 0) {
      const auto table = sequence.block_table(args_);
      const bool exists = key < lesser(sequence.keys, (tile + 1) * Config::kBlockN);
      box = {exists ? table.slot_in_page(key) : Config::kPageSize, box.head,
             exists ? table.page_of(sequence.batch, key) : 0};
    }
    box.outer = along(view.outer_stride, box.outer);
    return box;
  }

  template <class Stage>
  static KJ_DEVICE void load_stage(Stage& stage, const TensorMap& map, Mbarrier& full, int first_column,
                                   const Box& box) {
    if (lane_index() == 0) full.arrive_expect_tx(sizeof stage);
    sync_warp();
    if (lane_index() >= Config::kBlockN / Config::kPageRun) return;
    KJ_UNROLL
    for (u32 i = 0; i < sizeof stage / sizeof *stage; ++i) {
      tma_load(stage[i].at[lane_index() * Config::kPageRun], map, full, first_column + i * kColumns,
               box.token, box.head, box.outer);
    }
  }

  const HopperArgs& maps_;
  const Args& args_;
  Storage& storage_;
  PipelineState<Config::kQueryStages> q_state_;
  PipelineState<Config::kStages> state_;  // of this warp's K or V
  u32 zeroed_tiles_ = 0;
};

}  // namespace kj::attention
