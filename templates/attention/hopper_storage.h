// The shared memory between the producer and the consumers of the Hopper kernels.
#pragma once

#include "attention/hopper_long_sum.h"
#include "attention/hopper_mask.h"
#include "attention/persistent_scheduler.h"
#include "device/tma.h"

namespace kj::attention {

// What SwizzledTile holds once it is converted.
template <class T, int kRows>
struct alignas(16) RawTile {
  T at[kRows][64];
};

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
  using Scheduler = PersistentScheduler<Config, WorkTile<Config, kRows, Config::kPack>, kDvBlocks>;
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
  using RawStage = Choose<kFp8, KvTile[kVTiles], RawTile<typename Config::Kv, Config::kBlockN>[kMostTiles]>;

  // Otherwise consumers read a mask tensor from global memory.
  static constexpr bool kStagesMask = Config::kMaskStages != 0;
  static constexpr int kMaskStages = greater(Config::kMaskStages, 1);

  SwizzledTile<T, kBlockM> q[Config::kQueryStages][kQkTiles];
  KvTile k[Config::kStages][Config::kOneRing ? kMostTiles : kQkTiles];
  Choose<Config::kOneRing, none, VStage[Config::kStages]> v;
  Choose<kHasRaw, RawStage[kRawStages], none> raw;
  Choose<kFp8, LongSumStorage<Atom::Layout::values_in(Config::kBlockDv)>[Config::kConsumers], none> long_sums;
  Choose<kStagesMask,
         MaskStage<typename Config::Mask, Atom::kM, Config::kBlockN>[Config::kConsumers][kMaskStages], none>
      mask;
  Work work[kWorkStages];
  TileNote notes[Config::kStages];  // travels with K, under kSkips
  Pipeline<kWorkStages, true> work_pipeline;
  Pipeline<Config::kQueryStages> q_pipeline;
  Pipeline<Config::kStages, kSkips> k_pipeline;
  Pipeline<Config::kStages> v_pipeline;
  Pipeline<kRawStages, true> raw_pipeline;
  Pipeline<kMaskStages, true> mask_pipelines[Config::kConsumers];
  Mbarrier last_v;  // for a tile whose end the producer has to zero

  // Each warp passes this once, after `init` and before it touches a pipeline.
  static KJ_DEVICE void sync_after_init() {
    named_barrier_sync(14, (1 + Config::kConsumers) * kWarpgroupSize);
  }

  // By one thread.
  KJ_DEVICE void init() {
    constexpr int kWarps = Config::kConsumers * kWarpgroupWarps;
    // A gathering warp's lanes arrive as their copies land, and its first lane once more.
    constexpr int kLoaders = Config::kGathers ? kWaveSize + 1 : 1;
    constexpr int kConverters = kConverterWarps * kWaveSize;
    work_pipeline.init(kWarps + kWarpgroupWarps);
    q_pipeline.init(kWarps);
    k_pipeline.init(kWarps, kConverts ? kConverters : kLoaders);
    if constexpr (!Config::kOneRing) v_pipeline.init(kWarps, kHasRaw ? kConverters : kLoaders);
    if constexpr (kHasRaw) raw_pipeline.init(kConverterWarps, kLoaders);
    if constexpr (kStagesMask) {
      for (auto& pipeline : mask_pipelines) pipeline.init(kWarpgroupWarps, 2 * kWaveSize);
    }
    last_v.init(1);
    fence_mbarrier_init();
  }
};

}  // namespace kj::attention
