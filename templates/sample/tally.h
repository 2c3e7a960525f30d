// What one pass over a row finds, and how the row's blocks agree on it.
#pragma once

#include "device/reduce.h"
#include "device/vector.h"

namespace kj::sample {

// A Partial of device/reduce.h: the token with the best score, the first among equals, and two sums.
struct Tally {
  float score;
  u32 token;
  float mass;
  float count;  // exact, since a vocabulary is under 2^24

  static KJ_DEVICE Tally empty() { return {float_from_bits(0xFF800000), ~0U, 0, 0}; }

  KJ_DEVICE void offer(float other_score, u32 other_token) {
    if (other_score > score || (other_score == score && other_token < token)) {
      score = other_score;
      token = other_token;
    }
  }

  KJ_DEVICE void absorb(const Tally& other) {
    offer(other.score, other.token);
    mass += other.mass;
    count += other.count;
  }

  template <int kLanes, bool kEven>
  KJ_DEVICE Tally across_lanes() const {
    Tally own = *this;
    if constexpr (kLanes > 1) {
      constexpr int kHalf = kLanes / 2;
      own.absorb({exchange<kHalf>(score), bits_of(exchange<kHalf>(float_from_bits(token))),
                  exchange<kHalf>(mass), exchange<kHalf>(count)});
      return own.across_lanes<kHalf, kEven>();
    }
    return own;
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
