// The arguments of the kernels that find a device's peak FLOP/s. The library includes this too.
#pragma once

#include "device/types.h"

namespace kj::peak {

inline constexpr int kThreads = 256;
// The independent accumulators of a warp, which hide an instruction's latency.
inline constexpr int kChains = 8;
// What a block does in one round, whatever its instruction.
inline constexpr int kFlopsPerRound = 1 << 22;

struct Args {
  float* sums;  // one for each thread, so that no work is dead
  u32 rounds;
};

}  // namespace kj::peak
