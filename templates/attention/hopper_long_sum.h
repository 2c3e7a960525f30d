// Two-level accumulation of O. An fp8 wgmma keeps only about 14 bits in its accumulators, which would lose
// the late keys of a long sequence. So every 1024 keys, they move on to an f32 sum in shared memory.
#pragma once

#include "attention/softmax.h"
#include "device/warpgroup.h"

namespace kj::attention {

// Of one warpgroup with N values in each lane.
template <int N>
struct alignas(16) LongSumStorage {
  float4 at[N / 4][kWarpgroupSize];
};

template <class Layout, int kBlockN>
class LongSum {
 public:
  // Between KV tiles, with `acc` rescaled. True if it has taken `acc`, which then starts afresh.
  template <int N>
  KJ_DEVICE bool takes(LongSumStorage<N>& storage, float (&acc)[N], const Rescale<Layout>& rescale,
                       int tile) {
    if (rescale.needed) {
      KJ_UNROLL
      for (int row = 0; row < Layout::kRowsPerLane; ++row) pending_[row] *= rescale.of[row];
    }
    if (static_cast<u32>(tile) % kTiles != 0) return false;
    return_to(storage, acc);
    KJ_UNROLL
    for (int i = 0; i < N; i += 4) own(storage, i) = {acc[i], acc[i + 1], acc[i + 2], acc[i + 3]};
    pending_ = Floats<Layout::kRowsPerLane>::all(1.0F);
    return holds_ = true;
  }

  // Adds what it holds to `acc`, and is empty again.
  template <int N>
  KJ_DEVICE void return_to(LongSumStorage<N>& storage, float (&acc)[N]) {
    if (!holds_) return;
    KJ_UNROLL
    for (int first = 0; first < N; first += 4) {
      const float4 held = own(storage, first);
      const float values[] = {held.x, held.y, held.z, held.w};
      KJ_UNROLL
      for (int i = first; i < first + 4; ++i)
        acc[i] = fma(values[i - first], pending_[Layout::row_of(i)], acc[i]);
    }
    holds_ = false;
  }

 private:
  static constexpr u32 kTiles = 1024 / kBlockN;

  template <int N>
  static KJ_DEVICE float4& own(LongSumStorage<N>& storage, int first) {
    return storage.at[first / 4][thread_index() % kWarpgroupSize];
  }

  Floats<Layout::kRowsPerLane> pending_{};  // the rescales since it last took any
  bool holds_ = false;
};

}  // namespace kj::attention
