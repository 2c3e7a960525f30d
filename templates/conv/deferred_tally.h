// The partial statistics of `hopper`'s 16-bit output. A warp leaves its rounded rows in shared memory, and
// adds them up under the next tile's MMAs, a column of chunks at a time.
//
// It keeps adding to one part for all its tiles of an image, so Merge has few to read. The launch sees to it
// that a block's tiles all have the same channels. Its tiles of an image are then parts / kTallyWarps apart,
// and no other block has their remainder.
#pragma once

#include "conv/epilogue.h"
#include "gemm/output_ring.h"

namespace kj::conv {

// A gemm::Tally. The whole warp must call each step.
template <class Config>
class DeferredTally {
  using Out = typename Config::Out;
  using Chunk = gemm::OutputChunk<Config::kChunkColumns>;

 public:
  explicit KJ_DEVICE DeferredTally(Chunk* chunks) : chunks_(chunks) {}

  template <int N>
  KJ_DEVICE void keep(u32 row, u32 column, int step, const Floats<4> (&runs)[N]) const {
    KJ_UNROLL
    for (int run = 0; run < N; ++run) {
      const auto [low, high] = Vector<Out, 4>::round(runs[run]).words;
      *reinterpret_cast<u64*>(address_of(run * step / kColumns, row, run * step % kColumns + column)) =
          u64{high} << 32 | low;
    }
  }

  template <class WorkTile>
  KJ_DEVICE void begin(const HopperArgs& all, const WorkTile& work, u32 first_row, u32 pitch) {
    const GemmArgs& args = all.rest;
    Pixel pixel;
    pixels_ = __ballot_sync(~0U, Epilogue<Config>::find_lane_pixel(args, work, first_row, pitch, pixel));
    u32 turn = work.tile_in_image * kTallyWarps + wave_index() % kTallyWarps;
    part_ = work.image() * args.tallies.parts + take_axis(turn, args.tallies.parts);
    continues_ = turn != 0;
    first_channel_ = work.first_channel;
    next_ = 0;
    sync_warp();
  }

  KJ_DEVICE void go_on(const HopperArgs& all, int calls) {
    KJ_NO_UNROLL
    while (next_ < kChunksAcross) {
      add_column(all.rest, next_++);
      if (kChunksAcross - next_ < calls) break;
    }
  }

 private:
  static constexpr int kRun = Config::kTallyRun;
  static constexpr int kRows = kWarpRows<Config>;
  static constexpr int kColumns = Config::kChunkColumns;
  static constexpr int kChunksAcross = Config::kBlockN / kColumns;
  static constexpr int kOwn = greater(kRun, kColumns / kWaveSize);  // a lane's channels
  static constexpr int kParts = kOwn / kRun;
  static constexpr int kLanesAcross = kColumns / kOwn;
  using Bits = Choose<kOwn == 4, u64, Choose<kOwn == 2, u32, u16>>;

  // The chunks of a column follow one another, so their rows do too.
  KJ_DEVICE u16* address_of(u32 nth, u32 row, u32 column) const {
    return chunks_[nth * (kRows / Chunk::kRows)].address_of(row, column);
  }

  template <int kLanes = kLanesAcross>
  static KJ_DEVICE float down_column(float value) {
    if constexpr (kLanes < kWaveSize) return down_column<2 * kLanes>(value + exchange<kLanes>(value));
    return value;
  }

  KJ_DEVICE void add_column(const GemmArgs& args, int nth) const {
    const u32 column = lane_index() % kLanesAcross * kOwn;
    const int channel = first_channel_ + nth * kColumns + column;
    const auto values_in = [&](u32 row) {
      const u64 bits = *reinterpret_cast<const Bits*>(address_of(nth, row, column));
      return Vector<Out, 4>{{static_cast<u32>(bits), static_cast<u32>(bits >> 32)}}.floats();
    };
    const auto owns = [&](int i) {
      return lane_index() < kLanesAcross && channel + i * kRun < args.output.channels;
    };
    const auto part = [&](int i) -> Moments& { return parts_of(args.tallies, channel / kRun + i, 0)[part_]; };

    // The pivot is one of the values, so an offset cancels exactly.
    const Floats<4> first = pixels_ == 0 ? Floats<4>{} : values_in(__ffs(pixels_) - 1);
    Moments earlier[kParts], own[kParts];
    KJ_UNROLL
    for (int i = 0; i < kParts; ++i) {
      earlier[i] = continues_ && owns(i) ? part(i) : Moments::empty();
      own[i] = {static_cast<float>(kRun * __popc(pixels_)), first[i * kRun]};
    }
    const u32 top = lane_index() / kLanesAcross;
    KJ_UNROLL
    for (u32 down = 0; down < kRows; down += kWaveSize / kLanesAcross) {
      const Floats<4> values = values_in(top + down);
      const bool is_pixel = (pixels_ >> top & 1U << down) != 0;
      KJ_UNROLL
      for (int i = 0; i < kOwn; ++i) {
        Moments& moments = own[i / kRun];
        const float deviation = values[i] - moments.pivot;
        if (is_pixel) moments.sum += deviation;
        if (is_pixel) moments.squares = fma(deviation, deviation, moments.squares);
      }
    }
    KJ_UNROLL
    for (int i = 0; i < kParts; ++i) {
      own[i].sum = down_column(own[i].sum);
      own[i].squares = down_column(own[i].squares);
      Moments total = earlier[i].count == 0 ? own[i] : earlier[i];
      if (earlier[i].count != 0) total.absorb(own[i]);
      total.centre(approximate_reciprocal(greater(total.count, 1.0F)));
      if (owns(i)) part(i) = total;
    }
    sync_warp();  // before the next tile's results
  }

  Chunk* chunks_;
  u32 pixels_;  // a bit for each of the warp's rows
  u32 part_;
  int first_channel_;
  int next_ = kChunksAcross;
  bool continues_;
};

}  // namespace kj::conv

template <class Config>
struct kj::gemm::Tally<kj::conv::Epilogue<Config>>
    : Choose<Config::kTallyRun != 0, conv::DeferredTally<Config>, Tally<none>> {
  using Base = Choose<Config::kTallyRun != 0, conv::DeferredTally<Config>, Tally<none>>;
  using Base::Base;
};
