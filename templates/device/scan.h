// Prefix sums over a block.
#pragma once

#include "device/indexing.h"
#include "device/vector.h"

namespace kj {

template <int N>
KJ_DEVICE Floats<N> sum(Floats<N> a, const Floats<N>& b) {
  KJ_UNROLL
  for (int i = 0; i < N; ++i) a[i] += b[i];
  return a;
}

template <int N>
struct Scan {
  Floats<N> before;  // of the earlier threads
  Floats<N> total;   // the same bits in every thread
};

// A butterfly: each round joins two neighbouring groups of kDistance lanes.
template <int kDistance = 1, int N>
KJ_DEVICE Scan<N> wave_scan(Scan<N> scan) {
  if constexpr (kDistance < kWaveSize) {
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      const float other = exchange<kDistance>(scan.total[i]);
      scan.before[i] += (lane_index() & kDistance) != 0 ? other : 0.0F;
      scan.total[i] += other;
    }
    return wave_scan<2 * kDistance>(scan);
  } else {
    return scan;
  }
}

// It costs one barrier. The whole block must call it, counting its `turn`s as for team_total.
template <int kThreads, int N>
KJ_DEVICE Scan<N> block_scan(const Floats<N>& own, u32 turn) {
  struct WaveTotals {
    Floats<N> of[2][kThreads / kWaveSize];
  };
  auto& waves = shared<WaveTotals>().of[turn % 2];
  const Scan<N> in_wave = wave_scan(Scan<N>{{}, own});
  if (lane_index() == 0) waves[wave_index()] = in_wave.total;
  sync_block();
  Scan<N> scan{};
  KJ_UNROLL
  for (int wave = 0; wave < kThreads / kWaveSize; ++wave) {
    if (wave == wave_index()) scan.before = sum(scan.total, in_wave.before);
    scan.total = sum(scan.total, waves[wave]);
  }
  return scan;
}

}  // namespace kj
