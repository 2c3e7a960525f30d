// How a call is cut into work tiles. The library includes this too, to fill it in.
#pragma once

#include "device/types.h"

namespace kj::attention {

inline constexpr int kCombineThreads = 128;
inline constexpr int kCombineLanes = 8;  // share the splits of 8 columns

// A row's exponentials sum to `sum` times e^row_max. A log-sum-exp would lose the sum beside a huge max.
struct alignas(8) Partial {
  float row_max;
  float sum;
};

struct Schedule {
  u32 work_tiles;     // that the blocks share
  u32 blocks;         // of a persistent grid
  u32 m_blocks;       // of one head: in a sequence, or in all of them with varlen
  u32 splits;         // of split-KV
  u32 swizzle_heads;  // an L2 swizzle group: the heads, over the batch, whose K and V fit in L2
  float* partial_out;
  Partial* partials;
};

}  // namespace kj::attention
