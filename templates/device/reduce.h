// Reductions over a team: the threads that share a row, from one lane to a whole block.
//
// A Partial is a plain struct of floats, with
//   empty()                         the partial of no elements
//   absorb(other)                   adds another partial to it
//   across_lanes<kLanes, kEven>()   the total over a group of lanes; kEven: all saw equally many elements
// Wherever several are merged, empty ones come last.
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

// The same sum in fewer rounds of more shuffles, for a lone value whose wait nothing else would fill.
template <int kLanes>
KJ_DEVICE float hurried_lane_sum(float value) {
  if constexpr (kLanes >= 4) {
    const float others = exchange<kLanes / 4>(value) + exchange<kLanes / 4 * 3>(value);
    return hurried_lane_sum<kLanes / 4>(value + exchange<kLanes / 2>(value) + others);
  } else {
    return lane_sum<kLanes>(value);
  }
}

template <int kLanes>
KJ_DEVICE float lane_max(float value) {
  if constexpr (kLanes > 1) {
    return lane_max<kLanes / 2>(max_or_nan(value, exchange<kLanes / 2>(value)));
  } else {
    return value;
  }
}

KJ_DEVICE constexpr int power_of_two_above(int n) { return n <= 1 ? 1 : 2 * power_of_two_above((n + 1) / 2); }

// Up to this many bytes of partials, reading them all takes less time than a round of shuffles.
inline constexpr int kSerialMergeBytes = 64;

// What values are multiplied by for a second try, where a sum of their squares overflows: see statistics.h.
inline constexpr float kShrink = 0x1p-84F;

struct AsStored {
  template <class Partial>
  KJ_DEVICE Partial operator()(const Partial& partial) const {
    return partial;
  }
};

// Of every kStride-th partial, in pairs, so that the additions do not wait for one another.
template <int kCount, int kStride, class Partial, class Read = AsStored>
KJ_DEVICE Partial merged_in_lane(const Partial* partials, int present, Read read = {}) {
  if constexpr (kCount == 1) {
    return read(partials[0]);
  } else {
    constexpr int kHalf = (kCount + 1) / 2;
    Partial total = merged_in_lane<kHalf, kStride>(partials, present, read);
    if (present > kHalf * kStride) {
      total.absorb(merged_in_lane<kCount - kHalf, kStride>(partials + kHalf * kStride,
                                                           present - kHalf * kStride, read));
    }
    return total;
  }
}

// The total of kCount partials in memory, for every lane. The whole wave must call it.
template <int kCount, bool kEven, class Partial, class Read = AsStored>
KJ_DEVICE Partial merged(const Partial* partials, Read read = {}) {
  constexpr int kLanes = kCount * sizeof(Partial) <= kSerialMergeBytes ? 1
                         : kCount < kWaveSize                          ? power_of_two_above(kCount)
                                                                       : kWaveSize;
  const int lane = thread_index() % kLanes;
  constexpr int kEach = (kCount + kLanes - 1) / kLanes;
  const Partial own =
      lane < kCount ? merged_in_lane<kEach, kLanes>(partials + lane, kCount - lane, read) : Partial::empty();
  return own.template across_lanes<kLanes, kEven && kCount % kLanes == 0>();
}

// The whole block must call it.
template <int kThreads>
KJ_DEVICE bool any_in_block(bool vote) {
  struct Votes {
    bool of[kThreads / kWaveSize];
  };
  Votes& votes = shared<Votes>();
  vote = any_in_wave(vote);
  sync_block();
  if (thread_index() % kWaveSize == 0) votes.of[thread_index() / kWaveSize] = vote;
  sync_block();
  for (const bool other : votes.of) vote = vote || other;
  return vote;
}

template <class Partial, int kTeams, int kWaves>
struct alignas(16) WavePartials {
  Partial of[2][kTeams][kWaves];
};

// Gives every thread its team's total. It costs one barrier, or none for a team that fits in a wave.
// The whole block must call it. A loop counts its `turn`s, so that a fast wave does not overwrite what a
// slow one has yet to read.
template <int kTeamSize, int kTeams, bool kEven, class Partial>
KJ_DEVICE Partial team_total(const Partial& own, u32 turn = 0) {
  if constexpr (kTeamSize <= kWaveSize) {
    return own.template across_lanes<kTeamSize, kEven>();
  } else {
    constexpr int kWaves = kTeamSize / kWaveSize;
    const u32 team = kTeams == 1 ? 0 : thread_index() / kTeamSize;
    Partial* waves = shared<WavePartials<Partial, kTeams, kWaves>>().of[turn % 2][team];

    const Partial wave = own.template across_lanes<kWaveSize, kEven>();
    if (thread_index() % kWaveSize == 0) waves[thread_index() / kWaveSize - team * kWaves] = wave;
    sync_block();
    return merged<kWaves, kEven>(waves);
  }
}

// After the first team_total, and with no barrier: whether this thread has to join a second one, because its
// own total has overflowed or that of a team that it shares a wave or a barrier with.
template <int kTeamSize, int kTeams, class Partial>
KJ_DEVICE bool any_team_overflowed(const Partial& total) {
  if constexpr (kTeamSize <= kWaveSize) {
    return any_in_wave(total.overflowed());
  } else {
    // A lane adds up one team. The limit leaves room for its other order of additions.
    constexpr int kWaves = kTeamSize / kWaveSize;
    const auto& teams = shared<WavePartials<Partial, kTeams, kWaves>>().of[0];
    return any_in_wave(
        merged_in_lane<kWaves, 1>(teams[thread_index() % kTeams], kWaves).overflowed(0x1p100F));
  }
}

}  // namespace kj
