// A channels-last residual, copied under a tile's last MMAs into the chunks that its results will replace.
// From registers, only a few loads could be in flight, and the tensor cores would idle for each round trip.
#pragma once

#include "conv/epilogue.h"
#include "device/cp_async.h"
#include "gemm/output_ring.h"

namespace kj::conv {

template <class Config>
inline constexpr bool kStagesResidual =
    Config::kResidual && Config::kChannelsLast &&
    Config::kStagedChunks * Config::kChunkColumns * 16 == kWarpRows<Config> * Config::kBlockN;

// Starts to copy a warp's 16 rows of each accumulator, from `first_row` of the tile and `pitch` apart. The
// whole warp must call it.
template <class Config, class WorkTile, class Ring>
KJ_DEVICE void copy_residual(const GemmArgs& args, const WorkTile& work, u32 first_row, u32 pitch,
                             Ring& ring) {
  using Out = typename Config::Out;
  constexpr int kColumns = Config::kChunkColumns;
  constexpr int kLanesAcross = kColumns / 8;
  const u32 lane = lane_index();
  Pixel pixel;
  const bool is_pixel = Epilogue<Config>::find_lane_pixel(args, work, first_row, pitch, pixel);
  const u64 own =
      is_pixel ? reinterpret_cast<u64>(residual_at<Config>(args.output, pixel, work.first_channel)) : 0;
  const int column = lane % kLanesAcross * 8;
  const int columns_left = args.output.channels - work.first_channel - column;
  ring.drain();
  sync_warp();
  KJ_NO_UNROLL
  for (u32 top = 0; top < kWarpRows<Config>; top += kWaveSize / kLanesAcross) {
    const u32 row = top + lane / kLanesAcross;
    const u64 start = __shfl_sync(~0U, own, row);
    KJ_UNROLL
    for (int nth = 0; nth < Config::kBlockN / kColumns; ++nth) {
      if (start == 0 || nth * kColumns >= columns_left) continue;
      const Out* from = reinterpret_cast<const Out*>(start) + column + nth * kColumns;
      u16* to = ring.chunk(nth * (kWarpRows<Config> / 16)).address_of(row, column);
      if (start % 16 == 0) {
        cp_async<16>(to, from, true);
      } else {
        cp_async<8>(to, from, true);
        cp_async<8>(to + 4, from + 4, true);
      }
    }
  }
}

}  // namespace kj::conv
