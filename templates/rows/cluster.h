// The `cluster` variant: the resident kernel with a team of several blocks, for a row too long for one.
#pragma once

#include "device/cluster.h"
#include "rows/resident.h"

namespace kj {

template <class Config>
struct ClusterTeam {
  static constexpr int kBlocks = Config::kBlocksPerRow;
  static constexpr int kSize = kBlocks * Config::kTeamSize;
  static constexpr int kTeams = 1;
  static constexpr int kWaves = kSize / kWaveSize;

  static KJ_DEVICE u32 member() { return block_x() % kBlocks * Config::kTeamSize + thread_index(); }
  static KJ_DEVICE u32 number() { return 0; }

  // Split from await_members, so that the row's loads are in flight while the blocks meet.
  template <class Row>
  static KJ_DEVICE void assemble(u32 turn) {
    if (thread_index() == 0) {
      shared<Mailbox<typename Row::Partial, kWaves>>().open(turn);
      if constexpr (Row::kNeedsAmax) shared<Mailbox<Amax, kWaves>>().open(turn);
    }
    cluster_arrive();
  }
  static KJ_DEVICE void await_members() { cluster_wait(); }
  // The vote tells ptxas that no wave diverges. Otherwise it reconverges after each store.
  static KJ_DEVICE bool agreed(bool same_in_team) { return any_in_wave(same_in_team); }

  // Each wave sends its partial straight to every block, so there is one wait and no barrier.
  template <bool kEven, class Partial>
  static KJ_DEVICE Partial total(const Partial& own, u32 turn) {
    auto& mailbox = shared<Mailbox<Partial, kWaves>>();
    const Partial wave = own.template across_lanes<kWaveSize, kEven>();
    if (const u32 lane = thread_index() % kWaveSize; lane < kBlocks) {
      mailbox.send(lane, member() / kWaveSize, wave);
    }
    mailbox.await_letters(turn);
    return merged<kWaves, kEven>(mailbox.letters);
  }
};

template <class Row, class Config>
using ClusterRow = ResidentRows<Row, Config, ClusterTeam<Config>>;

}  // namespace kj
