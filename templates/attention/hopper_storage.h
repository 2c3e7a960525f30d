// The shared memory between the `hopper` variant's producer and its consumers.
#pragma once

#include "attention/scheduler.h"
#include "device/tma.h"

namespace kj::attention {

template <class Config, class Atom, bool kMasked>
struct HopperStorage {
  using T = typename Config::Operand;
  static constexpr int kBlockM = Config::kConsumers * Atom::kM;
  using Scheduler = PersistentScheduler<Config, kBlockM>;
  using WorkTile = typename Scheduler::WorkTile;

  // A wider operand is several swizzled tiles side by side.
  static constexpr int kSwizzleColumns = SwizzledTile<T, 8>::kColumns;
  static constexpr int kQkTiles = ceil_div(Config::kHeadDim, kSwizzleColumns);
  static constexpr int kVTiles = ceil_div(Config::kBlockDv, kSwizzleColumns);

  SwizzledTile<T, kBlockM> q[Config::kQueryStages][kQkTiles];
  SwizzledTile<T, Config::kBlockN> k[Config::kStages][kQkTiles];
  SwizzledTile<T, Config::kBlockN> v[Config::kStages][kVTiles];
  WorkTile work[Config::kQueryStages];  // travels with Q
  int kv_tile[Config::kStages];         // travels with K, where masks may skip some
  Pipeline<Config::kQueryStages, true> q_pipeline;
  Pipeline<Config::kStages, kMasked> k_pipeline;
  Pipeline<Config::kStages> v_pipeline;
  Mbarrier last_v;  // for a tile whose end the producer has to zero
};

}  // namespace kj::attention
