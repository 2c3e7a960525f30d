// A warp's own ring of chunks in shared memory, through which TMA stores its 16 rows of a 16-bit output.
#pragma once

#include "device/tma.h"
#include "mma/sm80.h"
#include "mma/sm90.h"

namespace kj::gemm {

// 16 rows of 16, 32 or 64 columns.
template <int kColumns>
struct alignas(16 * kColumns) OutputChunk {
  static constexpr int kRows = 16;
  u16 values[kRows * kColumns];

  // Where TMA expects this element of a box whose lines are kWidth long, under the swizzle of that width.
  template <int kWidth = kColumns>
  KJ_DEVICE u16* address_of(u32 line, u32 place) {
    return values + line * kWidth + (place ^ (line * kWidth / 8 & (kWidth - 8)));
  }
};

template <int kChunks, int kColumns>
class OutputRing {
 public:
  using Chunk = OutputChunk<kColumns>;
  // A chunk's rounded pairs, in the accumulators' order.
  using Words = u32[kColumns / 4];

  explicit KJ_DEVICE OutputRing(Chunk* chunks) : chunks_(chunks) {}

  KJ_DEVICE Chunk& chunk(int nth) const { return chunks_[nth]; }

  // What the next fill() will replace, if its box has the columns first.
  KJ_DEVICE void peek(Words& words) const {
    const u32 lane = lane_index();
    KJ_UNROLL
    for (int i = 0; i < kColumns / 4; i += 4) {
      u32 loaded[4];
      mma::ldmatrix<false>(loaded, chunks_[next_.stage].address_of(lane % 16, 4 * i + lane / 16 * 8));
      KJ_UNROLL
      for (int j = 0; j < 4; ++j) words[i + j] = loaded[j];
    }
  }

  // The next chunk, as a box that has the columns first, or else the rows. The whole warp must call it, and
  // then send().
  template <bool kRowsFirst = false>
  KJ_DEVICE Chunk& fill(const Words& words) {
    Chunk& chunk = chunks_[next_.stage];
    next_.advance();
    if (lane_index() == 0) tma_store_wait<kChunks - 1>();
    sync_warp();
    const u32 lane = lane_index();
    KJ_UNROLL
    for (int i = 0; i < kColumns / 4; i += 4) {
      const u32 column = 4 * i + lane / 16 * 8;
      mma::stmatrix<kRowsFirst>(kRowsFirst
                                    ? chunk.template address_of<Chunk::kRows>(column + lane % 8, lane & 8)
                                    : chunk.address_of(lane % 16, column),
                                {words[i], words[i + 1], words[i + 2], words[i + 3]});
    }
    fence_proxy_async();
    sync_warp();
    return chunk;
  }

  // Only if the ring is drained before it comes round.
  KJ_DEVICE void skip() { next_.advance(); }

  static KJ_DEVICE void send(const Chunk& chunk, const TensorMap& map, int x, int y, int z = 0, int w = 0) {
    if (lane_index() == 0) tma_store(&chunk, map, x, y, z, w);
  }

  // Before the chunks go to another use, or the block ends.
  KJ_DEVICE void drain() const {
    if (lane_index() == 0) tma_store_wait<0>();
  }

 private:
  Chunk* chunks_;
  PipelineState<kChunks> next_;
};

// Such an Epilogue takes whole accumulators through stage(), whenever stages(args).
template <class Epilogue>
inline constexpr bool kStagesOutput = false;

// Such an Epilogue has preload(), which may fill the ring with its operands under a tile's last MMAs.
template <class Epilogue>
inline constexpr bool kPreloads = false;

// An Epilogue specializes this to read a tile's results back from the chunks, under the next tile's MMAs.
template <class Epilogue>
struct Tally {
  explicit KJ_DEVICE Tally(const void* /*chunks*/) {}

  // Results that were not staged, by their row among the warp's.
  template <int N>
  KJ_DEVICE void keep(u32 /*row*/, u32 /*column*/, int /*step*/, const Floats<4> (& /*runs*/)[N]) const {}
  // Once the chunks hold the tile.
  template <class Args, class WorkTile>
  KJ_DEVICE void begin(const Args& /*args*/, const WorkTile& /*work*/, u32 /*first_row*/, u32 /*pitch*/) {}
  // Does a share of what is left, so that so many calls finish it.
  template <class Args>
  KJ_DEVICE void go_on(const Args& /*args*/, int /*calls*/) {}
};

}  // namespace kj::gemm
