// The first warpgroup of the Hopper kernels. Its first warp finds the work tiles, and passes them to all
// others.
//
// One warp each loads K, Q and V, so that none waits for another's stage. With a mask, all four look for the
// tiles that it leaves visible, and the last stages the mixed ones. With an fp8 cache, the
// first loads both K and V, and the others convert or transpose them.
#pragma once

#include "attention/hopper_converter.h"
#include "attention/hopper_gather_loader.h"
#include "attention/hopper_transposer.h"
#include "attention/scores.h"

namespace kj::attention {

template <class Config, class Storage, class OwnScores>
class Producer {
  using Work = typename Storage::Work;

 public:
  KJ_DEVICE Producer(const HopperArgs& args, Storage& storage)
      : all_(args), args_(args.rest), storage_(storage), warp_(uniform(wave_index())) {}

  KJ_DEVICE void run() {
    if (warp_ != kKWarp) Storage::sync_after_init();
    if (warp_ == kKWarp) {
      lead();
    } else if constexpr (Storage::kHasRaw) {
      convert();
    } else {
      follow();
    }
    if (Storage::gathers(all_)) cp_async_wait_all();
  }

 private:
  enum Warp { kKWarp, kQWarp, kVWarp, kMaskWarp };
  using Gather = GatherKvLoader<Config, Storage>;
  using Tma = TmaKvLoader<Config, Storage>;
  static constexpr int kVoteBarrier = 15;
  static constexpr bool kLeadLoadsV = Config::kOneRing || Storage::kHasRaw;

  KJ_DEVICE void lead() {
    typename Storage::Scheduler scheduler(args_);
    const Work first = trimmed(scheduler.next());
    Storage::sync_after_init();
    publish(first);
    for_each_work(
        [&](const Work& work) {
          if constexpr (Config::kGathers || Storage::kConverts) {
            if (Storage::gathers(all_)) return lead_tiles<Gather>(work, scheduler);
          }
          if constexpr (!Config::kGathers) lead_tiles<Tma>(work, scheduler);
        },
        [&] { publish(trimmed(scheduler.next())); });
  }

  KJ_DEVICE void publish(const Work& work) {
    Mbarrier& full = storage_.work_pipeline.wait_empty(work_state_);
    if (lane_index() != 0) return;
    storage_.work[work_state_.stage] = work;
    full.arrive();
  }

  // Without the masked tiles at its end, since the last is never skipped.
  KJ_DEVICE Work trimmed(Work work) const {
    const MaskTileRow classes = work.mask_tiles(args_);
    while (classes.is_known() && !work.is_end()) {
      const int tile = work.tiles.end - 1 - lane_index();
      const u32 kept = __ballot_sync(~0U, tile <= work.tiles.begin || classes.at(tile) != TileClass::masked);
      work.tiles.end -= kept == 0 ? kWaveSize : __ffs(kept) - 1;
      if (kept != 0) break;
    }
    return work;
  }

  template <class Loader>
  KJ_DEVICE void lead_tiles(const Work& work, typename Storage::Scheduler& scheduler) {
    const Range tiles = work.tiles;
    const MaskTileRow classes = work.mask_tiles(args_);
    Loader next(args_, work, tiles.begin);
    KJ_NO_UNROLL
    for (int tile = tiles.begin; tile < tiles.end; ++tile) {
      if (tile == greater(tiles.end - 2, tiles.begin)) scheduler.reserve();
      // A tile ahead, which hides the lookups of its pages.
      const Loader loader = next;
      if (tile + 1 < tiles.end) next = Loader(args_, work, tile + 1);
      if (is_skipped(work, classes, tile)) continue;
      if constexpr (Storage::kConverts) {
        load<Storage::kRawKTiles>(loader, k_of(work), storage_.raw, storage_.raw_pipeline, raw_state_);
      } else {
        if constexpr (Storage::kSkips) {
          storage_.k_pipeline.wait_empty(state_);
          if (lane_index() == 0)
            storage_.notes[state_.stage] = {tile, classes.at(tile) != TileClass::unmasked};
        }
        load<Storage::kQkTiles>(loader, k_of(work), storage_.k, storage_.k_pipeline, state_);
        if (Config::kOneRing && !all_.v_in_k)
          load<Storage::kVTiles>(loader, v_of(work), storage_.k, storage_.k_pipeline, state_);
      }
      if constexpr (Storage::kHasRaw)
        load<Storage::kRawVTiles>(loader, v_of(work), storage_.raw, storage_.raw_pipeline, raw_state_);
    }
  }

  KJ_DEVICE void follow() {
    using Loader = Choose<Config::kGathers, Gather, Tma>;
    for_each_work(
        [&](const Work& work) {
          if (warp_ == kQWarp) load_q(work);
          if (!Storage::kSkips && (kLeadLoadsV || warp_ != kVWarp)) return;
          const MaskTileRow classes = work.mask_tiles(args_);
          KJ_NO_UNROLL
          for (int tile = work.tiles.begin; tile < work.tiles.end; ++tile) {
            if (is_skipped(work, classes, tile)) continue;
            if constexpr (!kLeadLoadsV) {
              if (warp_ == kVWarp)
                load<Storage::kVTiles>(Loader(args_, work, tile), v_of(work), storage_.v, storage_.v_pipeline,
                                       state_);
            }
            if constexpr (Storage::kStagesMask) {
              if (warp_ == kMaskWarp && all_.stages_mask && classes.at(tile) != TileClass::unmasked)
                load_mask(work, tile);
            }
          }
        },
        [] {});
  }

  KJ_DEVICE void load_mask(const Work& work, int tile) {
    if (lane_index() == 0) {
      storage_.mask[mask_state_.stage].load(
          all_.mask, Storage::kRows, along(args_.mask.outer_stride, work.sequence.batch), work.row(0),
          work.sequence.tile_start(tile), storage_.mask_pipeline.wait_empty(mask_state_));
    }
    sync_warp();
    mask_state_.advance();
  }

  KJ_DEVICE void convert() {
    Choose<Storage::kFp8, Transposer<Config, Storage>, Converter<Config, Storage>> converter(storage_,
                                                                                             warp_ - 1);
    for_each_work(
        [&](const Work& work) {
          KJ_NO_UNROLL
          for (int tile = work.tiles.begin; tile < work.tiles.end; ++tile) {
            converter.convert_k();
            // Not sooner: a lone stage of Q is free only when the work tile before is through.
            if (warp_ == kQWarp && tile == work.tiles.begin) load_q(work);
            converter.convert_v();
          }
        },
        [] {});
  }

  template <class Serve, class After>
  KJ_DEVICE void for_each_work(Serve serve, After after) {
    KJ_NO_UNROLL
    while (true) {
      storage_.work_pipeline.wait_full(work_state_);
      const Work& work = storage_.work[work_state_.stage];
      if (work.is_end()) return;
      serve(work);
      storage_.work_pipeline.release(work_state_);
      after();
    }
  }

  // A work tile's last KV tile is never skipped, so that it ends the same way with any mask.
  KJ_DEVICE bool is_skipped(const Work& work, const MaskTileRow& classes, int tile) const {
    if constexpr (!Storage::kSkips) return false;
    return tile + 1 < work.tiles.end &&
           !OwnScores{args_, work.sequence}.template any_visible<Storage::kRows, kWarpgroupSize>(
               tile, classes,
               {{work.row(0).query, work.last_query()},
                {work.first_head, work.first_head + Config::kPack - 1}},
               [&](int nth) { return work.row(nth); },
               [](bool vote) { return any_in_warpgroup(kVoteBarrier, vote); });
  }

  KJ_DEVICE void load_q(const Work& work) {
    if (lane_index() == 0) {
      auto& stage = storage_.q[q_state_.stage];
      Mbarrier& full = storage_.q_pipeline.wait_empty(q_state_);
      full.arrive_expect_tx(Storage::kQkTiles * Storage::kRows * sizeof stage->at[0]);
      KJ_UNROLL
      for (int i = 0; i < Storage::kQkTiles; ++i) {
        tma_load(stage + i, all_.q, full, i * Storage::kSwizzleColumns, work.first_head,
                 work.sequence.first_query + work.row(0).query,
                 along(args_.q.outer_stride, work.sequence.batch));
      }
    }
    sync_warp();
    q_state_.advance();
  }

  template <int kTiles, class Loader, class Stages, class OwnPipeline, class State>
  KJ_DEVICE void load(const Loader& loader, const KvOperand& from, Stages& stages, OwnPipeline& pipeline,
                      State& state) {
    constexpr bool kRaw = Storage::kHasRaw && kSame<OwnPipeline, decltype(storage_.raw_pipeline)>;
    loader.template load<kTiles, kRaw>(stages[state.stage], pipeline.wait_empty(state), from, storage_,
                                       zeroed_tiles_);
    state.advance();
  }

  KJ_DEVICE KvOperand k_of(const Work& work) const {
    return {all_.k, args_.k, 0, Config::kHeadDim, Config::kOneRing && all_.v_in_k, reuse_of(work)};
  }

  KJ_DEVICE KvOperand v_of(const Work& work) const {
    return {all_.v, args_.v,       Storage::kDvBlocks == 1 ? 0 : work.first_column, Config::kHeadDimV,
            true,   reuse_of(work)};
  }

  // In decoding, no other work tile wants the same keys.
  static KJ_DEVICE Reuse reuse_of(const Work& work) {
    const bool alone = Config::kPack == Config::kGqaGroup && Storage::kDvBlocks == 1 &&
                       work.sequence.queries * Config::kPack <= Storage::kRows;
    return alone ? Reuse::last_use : Reuse::normal;
  }

  const HopperArgs& all_;
  const Args& args_;
  Storage& storage_;
  const int warp_;
  PipelineState<Storage::kWorkStages> work_state_;
  PipelineState<Config::kQueryStages> q_state_;
  PipelineState<Config::kStages> state_;  // of this warp's K or V
  PipelineState<Storage::kRawStages> raw_state_;
  PipelineState<Storage::kMaskStages> mask_state_;
  u32 zeroed_tiles_ = 0;
};

}  // namespace kj::attention
