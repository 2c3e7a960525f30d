// What one pass over a row finds, and how the row's blocks agree on it.
#pragma once

#include "device/argmax.h"
#include "device/vector.h"

namespace kj::sample {

// A Partial of device/reduce.h.
struct Tally {
  ArgMax best;
  float mass;
  float count;  // exact, since a vocabulary has at most 2^24 tokens

  static KJ_DEVICE Tally empty() { return {ArgMax::empty(), 0, 0}; }

  KJ_DEVICE void absorb(const Tally& other) {
    best.absorb(other.best);
    mass += other.mass;
    count += other.count;
  }

  template <int kLanes, bool kEven>
  KJ_DEVICE Tally across_lanes() const {
    return {best.across_lanes<kLanes>(), lane_sum<kLanes>(mass), lane_sum<kLanes>(count)};
  }
};

// A row's team. Every thread must call `total`, with a new turn each time, and all get the same bits.
template <class Config>
struct BlockTeam {
  static constexpr int kBlocks = 1;

  static KJ_DEVICE Tally total(const Tally& own, u32 turn) {
    return team_total<Config::kThreads, 1, false>(own, turn);
  }
};

}  // namespace kj::sample
