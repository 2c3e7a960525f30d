// A warp's own ring of chunks in shared memory, through which TMA stores its 16 rows of a 16-bit output.
#pragma once

#include "device/tma.h"
#include "mma/sm90.h"

namespace kj::gemm {

using OutputChunk = SwizzledTile<u16, 16>;

template <int kChunks>
class OutputRing {
 public:
  explicit KJ_DEVICE OutputRing(OutputChunk* chunks) : chunks_(chunks) {}

  // `words` are a chunk's rounded pairs, in the accumulators' order. The whole warp must call it.
  KJ_DEVICE void store(const u32 (&words)[16], const TensorMap& map, int column, int row) {
    OutputChunk& chunk = chunks_[next_.stage];
    next_.advance();
    if (lane_index() == 0) tma_store_wait<kChunks - 1>();
    sync_warp();
    KJ_UNROLL
    for (int i = 0; i < 16; i += 4) {
      mma::stmatrix(chunk.address_of(lane_index() % 16, 4 * i + lane_index() / 16 * 8),
                    {words[i], words[i + 1], words[i + 2], words[i + 3]});
    }
    fence_proxy_async();
    sync_warp();
    if (lane_index() == 0) tma_store(&chunk, map, column, row, 0, 0);
  }

  // Before the block ends, and its shared memory with it.
  KJ_DEVICE void drain() const {
    if (lane_index() == 0) tma_store_wait<0>();
  }

 private:
  OutputChunk* chunks_;
  PipelineState<kChunks> next_;
};

}  // namespace kj::gemm
