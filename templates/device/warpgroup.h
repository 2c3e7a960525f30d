// Warp specialization on Hopper: registers and barriers for a block whose warpgroups have different roles.
#pragma once

#include "device/indexing.h"

namespace kj {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupSize = kWarpgroupWarps * kWaveSize;

// Through a shuffle, which tells the compiler that the whole warp has the same value.
KJ_DEVICE int uniform(int value) { return __shfl_sync(~0U, value, 0); }
KJ_DEVICE void sync_warp() { __syncwarp(); }

// True in one lane. Unlike a test of the lane's index, it lets ptxas issue that lane's TMA with no loop over
// the lanes. The whole warp must call it.
KJ_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// setmaxnreg, for a block of one producer warpgroup and kConsumers others. The whole warpgroup must call it,
// in a kernel whose kBlocksPerSm is 1.
template <int kConsumers, bool kProducer, int kProducerRegisters = 40>
KJ_DEVICE void set_max_registers() {
  constexpr int kAtLaunch = 512 / (1 + kConsumers) / 8 * 8;
  constexpr int kConsumerRegisters = ((1 + kConsumers) * kAtLaunch - kProducerRegisters) / kConsumers / 8 * 8;
  if constexpr (kConsumers > 1 && kProducer) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
  } else if constexpr (kConsumers > 1) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
  }
}

// For a part of the block. `name` is from 1 to 15, and `threads` counts all that call either.
KJ_DEVICE void named_barrier_sync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
KJ_DEVICE void named_barrier_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

KJ_DEVICE bool any_in_warpgroup(int name, bool vote) {
  u32 any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.or.pred p, %1, 128, p; selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(name), "r"(static_cast<u32>(vote))
               : "memory");
  return any != 0;
}

}  // namespace kj
