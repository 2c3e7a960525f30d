// Depthwise convolution, directly. A thread has a tile of pixels of 4 channels, and reads each input under
// it once. A block keeps its channels' weights in shared memory, as f32.
#pragma once

#include "conv/epilogue.h"
#include "conv/taps.h"

namespace kj::conv {

template <class Config>
class Depthwise {
 public:
  using Args = DepthwiseArgs;
  static constexpr int kThreads = kDepthwiseThreads;

  static KJ_DEVICE void run(const Args& args) {
    u32 block = block_index();
    const int block_channel = take_axis(block, ceil_div(args.output.channels, kChannels)) * kChannels;
    const int own_run = thread_index() % kRuns;
    const int channel = block_channel + own_run * kDepthwiseRun;
    const Pixel tile = pixel_at(args.grid, block * (kThreads / kRuns) + thread_index() / kRuns);
    Weights& weights = shared<Weights>();
    pdl_wait();
    load_weights(args, block_channel, weights);
    sync_block();
    if (static_cast<u32>(tile.image) >= args.grid.images || channel >= args.output.channels) return;

    const Pixel corner{tile.image, tile.y * kRows, tile.x * kColumns};
    const Floats<4> start = channel_terms(args.output, tile.image, channel);
    Floats<4> acc[kRows][kColumns][1];
    KJ_UNROLL
    for (int i = 0; i < kRows * kColumns; ++i) acc[i / kColumns][i % kColumns][0] = start;
    KJ_NO_UNROLL
    for (int back = 0; back < Config::kKernelDepth; ++back) {
      const int z = first_frame<Config>(args.input, tile.image) + back * Config::kDilationZ;
      if (holds_frame(args.input, z))
        add_frame(args, {z, corner.y, corner.x}, channel, weights.of[own_run][back], acc);
    }
    KJ_UNROLL
    for (int i = 0; i < kRows * kColumns; ++i) {
      const Pixel pixel{corner.image, corner.y + i / kColumns, corner.x + i % kColumns};
      if (holds(args.output.images, pixel.y, pixel.x))
        write_output<LaterSteps>(args.output, pixel, channel, args.output.channels, 0,
                                 acc[i / kColumns][i % kColumns]);
    }
  }

 private:
  using X = typename Config::Out;
  static constexpr int kRows = Config::kTileRows;
  static constexpr int kColumns = Config::kTileColumns;
  static constexpr int kRuns = depthwise_runs(Config::kChannelsLast);
  static constexpr int kChannels = kRuns * kDepthwiseRun;
  static constexpr int kWindowRows =
      (kRows - 1) * Config::kStrideY + (Config::kKernelHeight - 1) * Config::kDilationY + 1;
  static constexpr int kWindowColumns =
      (kColumns - 1) * Config::kStrideX + (Config::kKernelWidth - 1) * Config::kDilationX + 1;

  // Rows of the window that are in flight while one is multiplied.
  static constexpr int kRowsAhead = greater(24 / kWindowColumns, 1);

  // The accumulators start from the bias and the add, so that a thread reads them once.
  struct LaterSteps : Config {
    using Bias = none;
    using Add = none;
  };

  struct alignas(16) Run {
    Floats<4> values;
  };
  using Kernel = Run[Config::kKernelHeight][Config::kKernelWidth];
  // With the usual odd number of taps, the runs' weights lie in different banks.
  struct Weights {
    Kernel of[kRuns][Config::kKernelDepth];
  };

  static KJ_DEVICE Floats<4> channel_terms(const Output& output, int image, int channel) {
    using Bias = typename Config::Bias;
    using Add = typename Config::Add;
    const int count = output.channels - channel;
    Floats<4> sum{};
    if constexpr (kPresent<Bias>)
      sum = read_run<Config::kVectors>(static_cast<const Bias*>(output.bias) + channel, 1, count);
    if constexpr (kPresent<Add>) {
      const Add* add = static_cast<const Add*>(output.add) + image * output.add_stride + channel;
      epilogue::add(sum, read_run<Config::kVectors>(add, 1, count));
    }
    return sum;
  }

  static KJ_DEVICE void load_weights(const Args& args, int block_channel, Weights& weights) {
    const i64* strides = args.weights.strides;
    KJ_UNROLL_BY_4
    for (u32 at = thread_index(); at < kChannels * kTaps<Config>; at += kThreads) {
      u32 own = at;
      const u32 x = take_axis(own, Config::kKernelWidth);
      const u32 y = take_axis(own, Config::kKernelHeight);
      const u32 z = take_axis(own, Config::kKernelDepth);
      const int channel = lesser<int>(block_channel + own, args.output.channels - 1);
      weights.of[own / kDepthwiseRun][z][y][x].values[own % kDepthwiseRun] =
          value_at(static_cast<const typename Config::Weight*>(args.weights.data) + channel * strides[0] +
                   z * strides[2] + y * strides[3] + x * strides[4]);
    }
  }

  static KJ_DEVICE void add_frame(const Args& args, const Pixel& corner, int channel, const Kernel& kernel,
                                  Floats<4> (&acc)[kRows][kColumns][1]) {
    const Images& images = args.input.images;
    const int top = corner.y * Config::kStrideY - args.input.top;
    const int left = corner.x * Config::kStrideX - args.input.left;
    const i64 channel_stride = Config::kChannelsLast ? 1 : images.channel_stride;
    const int pixel_stride = Config::kChannelsLast ? images.pixel_stride : 1;
    const X* frame =
        static_cast<const X*>(images.data) + corner.image * images.image_stride + channel * channel_stride;
    const int count = Config::kVectors ? kDepthwiseRun : args.output.channels - channel;

    Vector<X, 4> window[kWindowRows][kWindowColumns];
    const auto fetch = [&](int down) {
      const X* row = frame + offset_in_image(images, top + down, left);
      KJ_UNROLL
      for (int right = 0; right < kWindowColumns; ++right) {
        Vector<X, 4>& input = window[down][right];
        input = {};
        if (!holds(images, top + down, left + right)) continue;
        const X* first = row + right * pixel_stride;
        input = Config::kPackedInput ? Vector<X, 4>::template load<4, Reuse::normal>(first)
                                     : Vector<X, 4>::gather(first, channel_stride, count);
      }
    };
    KJ_UNROLL
    for (int down = 0; down < lesser(kRowsAhead, kWindowRows); ++down) fetch(down);

    KJ_UNROLL
    for (int down = 0; down < kWindowRows; ++down) {
      if (down + kRowsAhead < kWindowRows) fetch(down + kRowsAhead);
      Floats<4> inputs[kWindowColumns];
      KJ_UNROLL
      for (int right = 0; right < kWindowColumns; ++right) {
        window[down][right]
            .drop_conversions();  // or each load would wait to be converted under its own predicate
        inputs[right] = window[down][right].floats();
      }
      KJ_UNROLL
      for (int y = 0; y < kRows; ++y) {
        const int below = down - y * Config::kStrideY;
        if (below < 0 || below % Config::kDilationY != 0 ||
            below / Config::kDilationY >= Config::kKernelHeight)
          continue;
        add_row(inputs, kernel[below / Config::kDilationY], acc[y]);
      }
    }
  }

  static KJ_DEVICE void add_row(const Floats<4> (&inputs)[kWindowColumns],
                                const Run (&taps)[Config::kKernelWidth], Floats<4> (&acc)[kColumns][1]) {
    KJ_UNROLL
    for (int tap = 0; tap < Config::kKernelWidth; ++tap) {
      const Run weights = taps[tap];
      KJ_UNROLL
      for (int i = 0; i < 4 * kColumns; ++i) {
        const Floats<4>& input = inputs[i / 4 * Config::kStrideX + tap * Config::kDilationX];
        acc[i / 4][0][i % 4] = fma(input[i % 4], weights.values[i % 4], acc[i / 4][0][i % 4]);
      }
    }
  }
};

}  // namespace kj::conv
