// The shared memory between the producer and the consumers of the Hopper kernels.
#pragma once

#include "attention/hopper_long_sum.h"
#include "attention/hopper_mask.h"
#include "attention/persistent_scheduler.h"
#include "device/tma.h"

namespace kj::attention {

struct TileNote {
  int tile;
  int is_mixed;  // by the mask tensor
};

template <class Config, class Atom, bool kMasked>
struct HopperStorage {
  using T = typename Config::Operand;
  // An fp8 cache arrives in raw stages. Producer warps convert K and V to 16 bits or, for fp8 MMAs, transpose
  // V.
  static constexpr bool kHasRaw = Config::kRawStages != 0;
  static constexpr bool kFp8 = sizeof(T) == 1;
  static constexpr bool kConverts = kHasRaw && !kFp8;
  static constexpr int kConverterWarps = 3;
  // Every fp8 value is an f16, and that conversion is the cheapest.
  using V = Choose<kConverts, f16, T>;
  // Whether the producer leaves out the KV tiles that a mask hides.
  static constexpr bool kSkips = kMasked && !kHasRaw;

  // Consumers share out the rows or, with kOneRing, the output's columns.
  static constexpr int kBlockM = (Config::kOneRing ? 1 : Config::kConsumers) * Atom::kM;
  static constexpr int kBlockDv = (Config::kOneRing ? Config::kConsumers : 1) * Config::kBlockDv;
  static constexpr int kRows = kBlockM / Config::kPack * Config::kPack;  // whole queries, as TMA brings them
  static constexpr int kDvBlocks = ceil_div(Config::kHeadDimV, kBlockDv);
  using Scheduler = PersistentScheduler<Config, WorkTile<Config, kRows, Config::kPack>, kDvBlocks, Atom::kM>;
  using Work = typename Scheduler::Work;
  static constexpr int kWorkStages = 4;

  // A wider operand is several swizzled tiles side by side.
  using KvTile = SwizzledTile<T, Config::kBlockN>;
  static constexpr int kSwizzleColumns = KvTile::kColumns;
  static constexpr int kQkTiles = ceil_div(Config::kHeadDim, kSwizzleColumns);
  static constexpr int kVTiles = ceil_div(kBlockDv, kSwizzleColumns);
  static constexpr int kMostTiles = greater(kQkTiles, kVTiles);
  static constexpr int kRawStages = greater(Config::kRawStages, 1);

  using VStage =
      Choose<kFp8, SwizzledTile<T, kBlockDv>[ceil_div(Config::kBlockN, kSwizzleColumns)], KvTile[kVTiles]>;
  using RawTile = SwizzledTile<typename Config::Kv, Config::kBlockN>;
  static constexpr int kRawKTiles = kFp8 ? 0 : ceil_div(Config::kHeadDim, RawTile::kColumns);
  static constexpr int kRawVTiles = ceil_div(kBlockDv, RawTile::kColumns);

  // Otherwise, or if TMA cannot describe it, consumers read a mask tensor from global memory.
  static constexpr bool kStagesMask = Config::kMaskStages != 0;
  static constexpr int kMaskStages = greater(Config::kMaskStages, 1);

  SwizzledTile<T, kBlockM> q[Config::kQueryStages][kQkTiles];
  KvTile k[Config::kStages][Config::kOneRing ? kMostTiles : kQkTiles];
  Choose<Config::kOneRing, none, VStage[Config::kStages]> v;
  union {  // at most one is there, and the other would cost 1 KiB of padding
    Choose<kHasRaw, RawTile[kRawStages][greater(kRawKTiles, kRawVTiles)], none> raw;
    Choose<kStagesMask, MaskStage<typename Config::Mask, kBlockM, Config::kBlockN>[kMaskStages], none> mask;
  };
  Choose<kFp8, LongSumStorage<Atom::Layout::values_in(Config::kBlockDv)>[Config::kConsumers], none> long_sums;
  Work work[kWorkStages];
  TileNote notes[Config::kStages];  // travels with K, under kSkips
  Pipeline<kWorkStages, true> work_pipeline;
  Pipeline<Config::kQueryStages> q_pipeline;
  Pipeline<Config::kStages, kSkips> k_pipeline;
  Pipeline<Config::kStages> v_pipeline;
  Pipeline<kRawStages, true> raw_pipeline;
  Pipeline<kMaskStages, true> mask_pipeline;
  Mbarrier last_v;  // for a tile whose end the producer has to zero

  // The host knows at compile time, but for an fp8 cache, whose rows may be aligned to only 8 bytes.
  static KJ_DEVICE bool gathers(const HopperArgs& args) {
    return Config::kGathers || (kConverts && args.gathers);
  }

  // Each warp passes this once, after `init` and before it touches a pipeline.
  static KJ_DEVICE void sync_after_init() {
    named_barrier_sync(14, (1 + Config::kConsumers) * kWarpgroupSize);
  }

  // By one thread.
  KJ_DEVICE void init() {
    constexpr int kWarps = Config::kConsumers * kWarpgroupWarps;
    // Where a warp gathers or fills a raw stage, each lane arrives, and the first once more.
    constexpr int kLoaders = Config::kGathers ? kWaveSize + 1 : 1;
    constexpr int kConverters = kConverterWarps * kWaveSize;
    work_pipeline.init(kWarps + kWarpgroupWarps);
    q_pipeline.init(kWarps);
    k_pipeline.init(kWarps, kConverts ? kConverters : kLoaders);
    if constexpr (!Config::kOneRing) v_pipeline.init(kWarps, kHasRaw ? kConverters : kLoaders);
    if constexpr (kHasRaw) raw_pipeline.init(kConverterWarps, kWaveSize + 1);
    if constexpr (kStagesMask) mask_pipeline.init(kWarps);
    last_v.init(1);
    fence_mbarrier_init();
  }
};

}  // namespace kj::attention
