// Reductions over a team: the threads that share a row, from one lane to a whole block.
//
// A Partial is a plain struct whose zero value is empty, with
//   absorb(other)                   adds another partial to it
//   across_lanes<kLanes, kEven>()   the total over a group of lanes; kEven: all saw equally many elements
#pragma once

#include "device/types.h"

namespace kj {

// Every lane of a group of kLanes gets the same bits: the butterfly adds the same pairs everywhere.
template <int kLanes>
KJ_DEVICE float lane_sum(float value) {
  if constexpr (kLanes > 1) {
    return lane_sum<kLanes / 2>(value + exchange<kLanes / 2>(value));
  } else {
    return value;
  }
}

KJ_DEVICE constexpr int power_of_two_above(int n) { return n <= 1 ? 1 : 2 * power_of_two_above((n + 1) / 2); }

// Up to this many bytes of partials, reading them all takes less time than a round of shuffles.
inline constexpr int kSerialMergeBytes = 64;

template <class Partial, int kTeams, int kWaves>
struct alignas(16) WavePartials {
  Partial of[kTeams][kWaves];
};

// Gives every thread its team's total. It costs one barrier, or none for a team that fits in a wave.
// The whole block must call it, once.
template <int kTeamSize, int kTeams, bool kEven, class Partial>
KJ_DEVICE Partial team_total(const Partial& own) {
  if constexpr (kTeamSize <= kWaveSize) {
    return own.template across_lanes<kTeamSize, kEven>();
  } else {
    constexpr int kWaves = kTeamSize / kWaveSize;
    const u32 team = kTeams == 1 ? 0 : thread_index() / kTeamSize;
    const u32 lane = thread_index() % kWaveSize;
    Partial(&waves)[kWaves] = shared<WavePartials<Partial, kTeams, kWaves>>().of[team];

    const Partial wave = own.template across_lanes<kWaveSize, kEven>();
    if (lane == 0) waves[thread_index() / kWaveSize - team * kWaves] = wave;
    sync_block();

    if constexpr (sizeof(waves) <= kSerialMergeBytes) {
      Partial total = waves[0];
      KJ_UNROLL
      for (int other = 1; other < kWaves; ++other) total.absorb(waves[other]);
      return total;
    } else {
      constexpr int kLanes = power_of_two_above(kWaves);
      const Partial picked = lane % kLanes < kWaves ? waves[lane % kLanes] : Partial{};
      return picked.template across_lanes<kLanes, kEven && kLanes == kWaves>();
    }
  }
}

}  // namespace kj
