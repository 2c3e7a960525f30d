// The Epilogue of gemm/warp_specialized.h for an aligned 16-bit output, which leaves through shared memory.
// TMA stores it while the next tile's MMAs run. A warp's 16 rows are a box of the output's view, which is
// WorkTile::kBoxWidth wide and starts at box_corner(row).
#pragma once

#include "conv/deferred_tally.h"
#include "conv/staged_residual.h"

namespace kj::conv {

template <class Config>
class StagedEpilogue : public Epilogue<Config, /*kOnlyPartials=*/true> {
 public:
  using Ring = gemm::OutputRing<Config::kStagedChunks, Config::kChunkColumns>;

  static KJ_DEVICE bool stages(const HopperArgs& args) {
    return !Config::kMaySplit || args.rest.partials.data == nullptr;
  }

  template <class WorkTile>
  static KJ_DEVICE void preload(const HopperArgs& all, const WorkTile& work, u32 first_row, u32 pitch,
                                Ring& ring) {
    if (stages(all)) copy_residual<Config>(all.rest, work, first_row, pitch, ring);
  }

  // A warp's 16 rows of each accumulator, from `first_row` of the tile and `pitch` apart. The whole warp must
  // call it.
  template <class WorkTile, int M, int N>
  static KJ_DEVICE void stage(const HopperArgs& all, const WorkTile& work, u32 first_row, u32 pitch,
                              const float (&acc)[M][N], Ring& ring) {
    const GemmArgs& args = all.rest;
    // What is computed for a row or a channel that does not exist goes nowhere, but what it reads must exist.
    const int first_channel = lesser(work.first_channel + Layout::first_column(), args.output.channels - 2);
    const int last_pair = (args.output.channels - 2 - first_channel) / 8;
    Row rows[2 * M];
    KJ_UNROLL
    for (int i = 0; i < 2 * M; ++i) {
      const u32 row = first_row + i / 2 * pitch + Layout::row(i % 2);
      rows[i] = Row::at(args.output, work.pixel_of(args, work.has_row(args, row) ? row : 0), first_channel);
    }

    Terms terms[kSteps<M>];
    const auto load = [&](int step) {
      const Place at = place_of<M>(step);
      terms[step].load(args.output, rows + 2 * at.m, first_channel, 8 * lesser(at.pair, last_pair));
    };
    KJ_UNROLL
    for (int step = 0; step < lesser(kStepsAhead, kSteps<M>); ++step) load(step);

    if constexpr (kStagesResidual<Config>) {
      cp_async_wait_all();
      sync_warp();
    }

    typename Ring::Words words;
    KJ_UNROLL
    for (int step = 0; step < kSteps<M>; ++step) {
      if (step + kStepsAhead < kSteps<M>) load(step + kStepsAhead);
      const auto [m, pair] = place_of<M>(step);
      if (kStagesResidual<Config> && step % kChunkPairs == 0) ring.peek(words);
      KJ_UNROLL
      for (int nth = 0; nth < 2; ++nth) {
        u32& word = words[pair % kChunkPairs * 2 + nth];
        if constexpr (kStagesResidual<Config>) terms[step].residual[nth] = {{word}};
        const float* sums = acc[m] + Layout::values_in(8 * pair) + 2 * nth;
        word = terms[step].result(args.output, nth, {{sums[0], sums[1]}});
      }
      if ((step + 1) % kChunkPairs != 0) continue;
      // A box past a flat tile's rows would be another tile's. The tally and the residual count on every
      // chunk's place.
      const u32 row = first_row + m * pitch;
      if (Config::kTallyRun != 0 || work.has_row(args, row)) {
        send<WorkTile::kBoxWidth>(all, ring.template fill<!Config::kChannelsLast>(words),
                                  work.box_corner(row),
                                  work.first_channel + pair / kChunkPairs * Config::kChunkColumns);
      } else if constexpr (kStagesResidual<Config>) {
        ring.skip();
      }
    }
  }

 private:
  using Layout = mma::M16N8;
  using Out = typename Config::Out;
  // Of channels. A lane has one in every 8.
  static constexpr int kChunkPairs = Config::kChunkColumns / 8;
  // The largest tiles leave few registers for them.
  static constexpr int kStepsAhead = Config::kUserEpilogue                           ? 2
                                     : Config::kBlockM * Config::kBlockN > 256 * 128 ? 3
                                                                                     : 6;

  // A step is one pair of one accumulator. They go through a chunk, then down, then across.
  template <int M>
  static constexpr int kSteps = M * Config::kBlockN / 8;
  struct Place {
    int m;
    int pair;
  };
  template <int M>
  static KJ_DEVICE constexpr Place place_of(int step) {
    return {step / kChunkPairs % M, step / kChunkPairs / M * kChunkPairs + step % kChunkPairs};
  }

  template <int kBoxWidth>
  static KJ_DEVICE void send(const HopperArgs& all, typename Ring::Chunk& chunk, const Pixel& corner,
                             int channel) {
    if (!Config::kChannelsLast) return Ring::send(chunk, all.output, corner.x, channel, corner.image);
    if (all.has_output_map) return Ring::send(chunk, all.output, channel, corner.x, corner.y, corner.image);

    // An output that is aligned to only 8 bytes goes by hand.
    const Output& output = all.rest.output;
    KJ_NO_UNROLL
    for (u32 at = 4 * lane_index(); at < Layout::kRows * Config::kChunkColumns; at += 4 * kWaveSize) {
      const u32 row = at / Config::kChunkColumns;
      const u32 column = at % Config::kChunkColumns;
      const u32 y = corner.y + row / kBoxWidth;
      const u32 x = corner.x + row % kBoxWidth;
      if (y >= all.view.height || x >= all.view.width || channel + column >= output.channels) continue;
      Out* pixel = static_cast<Out*>(output.images.data) + corner.image * output.images.image_stride +
                   (i64{y} * all.view.width + x) * output.channels;
      *reinterpret_cast<u64*>(pixel + channel + column) =
          *reinterpret_cast<u64*>(chunk.address_of(row, column));
    }
  }

  using Scale = typename Config::Scale;
  using Bias = typename Config::Bias;
  using Add = typename Config::Add;

  // A pixel, and its operands from a lane's first channel on.
  struct Row {
    Pixel pixel;
    const Add* add;
    const Out* residual;

    static KJ_DEVICE Row at(const Output& output, const Pixel& pixel, int channel) {
      return {pixel, operand_at<Add>(output.add, pixel.image * output.add_stride, channel),
              Config::kResidual ? residual_at<Config>(output, pixel, channel) : nullptr};
    }
  };

  template <class T>
  static KJ_DEVICE Vector<T, 2> pair_at(const T* first, u32 past_first = 0) {
    if constexpr (kPresent<T>) return Vector<T, 2>::template load<2, Reuse::normal>(first + past_first);
    return {};
  }

  // The operands of a pair of channels at a lane's two pixels. Loading is apart from using, so that it can
  // come early.
  struct Terms {
    Vector<Scale, 2> scale;
    Vector<Bias, 2> bias;
    Vector<Add, 2> add[2];
    Vector<Out, 2> residual[2] = {};
    epilogue::UserOperands<Config::kUserEpilogue, 2> user[2];

    KJ_DEVICE void load(const Output& output, const Row* rows, int first_channel, u32 past_first) {
      scale = pair_at(operand_at<Scale>(output.scale, 0, first_channel), past_first);
      bias = pair_at(operand_at<Bias>(output.bias, 0, first_channel), past_first);
      KJ_UNROLL
      for (int nth = 0; nth < 2; ++nth) {
        const auto& [pixel, adds, residuals] = rows[nth];
        add[nth] = pair_at(adds, past_first);
        if constexpr (Config::kResidual && !kStagesResidual<Config>) {
          const Out* first = residuals + past_first * channel_stride_of<Config>(output);
          residual[nth] = Config::kChannelsLast
                              ? pair_at(first)
                              : Vector<Out, 2>::gather(first, channel_stride_of<Config>(output), 2);
        }
        if constexpr (Config::kUserEpilogue)
          user[nth].load(output.user, {{pixel.x, pixel.y, pixel.image}}, first_channel + past_first);
      }
    }

    KJ_DEVICE u32 result(const Output& output, int nth, Floats<2> y) const {
      apply_steps<Config>(y, scale.floats(), bias.floats(), add[nth].floats(), residual[nth].floats());
      if constexpr (Config::kUserEpilogue) user[nth].apply(output.user, y);
      return Vector<Out, 2>::round(y).words[0];
    }
  };
};

}  // namespace kj::conv

namespace kj::gemm {

template <class Config>
inline constexpr bool kStagesOutput<conv::StagedEpilogue<Config>> = true;

template <class Config>
inline constexpr bool kPreloads<conv::StagedEpilogue<Config>> = conv::kStagesResidual<Config>;

template <class Config>
struct Tally<conv::StagedEpilogue<Config>> : Tally<conv::Epilogue<Config>> {
  using Tally<conv::Epilogue<Config>>::Tally;
};

}  // namespace kj::gemm
