// From accumulators to the output: scale, bias, add, activation, residual, ReLU and the user's step, in
// either layout.
#pragma once

#include "conv/spots.h"
#include "conv/tally.h"
#include "epilogue/steps.h"
#include "epilogue/user.h"
#include "gemm/k_loop.h"

namespace kj::conv {

// Four channels, of which `count` exist: all if they are packed, and else at least one. The others repeat the
// last, since a load behind a branch could not overlap the next.
template <bool kPacked, class T>
KJ_DEVICE Floats<4> read_run(const T* first, i64 stride, int count) {
  struct alignas(4 * sizeof(T)) Packed {
    Vector<T, 4> vector;
  };
  if constexpr (kPacked) return Packed(*reinterpret_cast<const Packed*>(first)).vector.floats();
  Floats<4> values;
  KJ_UNROLL
  for (int i = 0; i < 4; ++i) {
    values[i] = value_at(first);
    if (i + 1 < count) first += stride;
  }
  return values;
}

// The built-in steps, in their order. What Config lacks is not read.
template <class Config, int N>
KJ_DEVICE void apply_steps(Floats<N>& y, const Floats<N>& scale, const Floats<N>& bias, const Floats<N>& add,
                           const Floats<N>& residual) {
  if constexpr (kPresent<typename Config::Scale>) epilogue::multiply(y, scale);
  if constexpr (kPresent<typename Config::Bias>) epilogue::add(y, bias);
  if constexpr (kPresent<typename Config::Add>) epilogue::add(y, add);
  epilogue::activate<Config::kActivation>(y);
  if constexpr (Config::kResidual) epilogue::add(y, residual);
  if constexpr (Config::kReluAfterResidual) epilogue::activate<epilogue::kRelu>(y);
}

template <class Config>
KJ_DEVICE i64 channel_stride_of(const Output& output) {
  return Config::kChannelsLast ? 1 : output.images.channel_stride;
}

template <class Config>
KJ_DEVICE const typename Config::Out* residual_at(const Output& output, const Pixel& pixel, int channel) {
  return static_cast<const typename Config::Out*>(output.residual) + pixel.image * output.residual_stride +
         offset_in_image(output.images, pixel.y, pixel.x) + channel * channel_stride_of<Config>(output);
}

// Of an operand that may be absent.
template <class T>
KJ_DEVICE const T* operand_at(const void* data, i64 row_start, int channel) {
  return kPresent<T> ? static_cast<const T*>(data) + row_start + channel : nullptr;
}

// All the steps, on runs of four channels of one pixel, `step` channels apart. `channels_left` exist from the
// first on, and at least one does.
template <class Config, int N>
KJ_DEVICE void finish_runs(const Output& output, const Pixel& pixel, int first_channel, int channels_left,
                           int step, Floats<4> (&runs)[N]) {
  using Scale = typename Config::Scale;
  using Bias = typename Config::Bias;
  using Add = typename Config::Add;
  constexpr bool kPacked = Config::kVectors && Config::kChannelsLast;
  const i64 stride = channel_stride_of<Config>(output);
  const Scale* scales = operand_at<Scale>(output.scale, 0, first_channel);
  const Bias* biases = operand_at<Bias>(output.bias, 0, first_channel);
  const Add* adds = operand_at<Add>(output.add, pixel.image * output.add_stride, first_channel);
  const auto* residuals = Config::kResidual ? residual_at<Config>(output, pixel, first_channel) : nullptr;
  KJ_UNROLL
  for (int run = 0; run < N; ++run) {
    // A run that does not exist reads the first one's operands.
    const u32 past_first = run * step < channels_left ? run * step : 0;
    const int count = Config::kVectors ? 4 : channels_left - past_first;
    Floats<4> scale{}, bias{}, add{}, residual{};
    if constexpr (kPresent<Scale>) scale = read_run<Config::kVectors>(scales + past_first, 1, count);
    if constexpr (kPresent<Bias>) bias = read_run<Config::kVectors>(biases + past_first, 1, count);
    if constexpr (kPresent<Add>) add = read_run<Config::kVectors>(adds + past_first, 1, count);
    if constexpr (Config::kResidual)
      residual = read_run<kPacked>(residuals + past_first * stride, stride, count);
    apply_steps<Config>(runs[run], scale, bias, add, residual);
    epilogue::apply_user<Config::kUserEpilogue>(runs[run], output.user, {{pixel.x, pixel.y, pixel.image}},
                                                first_channel + past_first, count);
  }
}

// Finishes and stores such runs, which keep the results. All loads come before the first store.
template <class Config, int N>
KJ_DEVICE void write_output(const Output& output, const Pixel& pixel, int first_channel, int end_channel,
                            int step, Floats<4> (&runs)[N]) {
  using Out = typename Config::Out;
  const int channels_left = end_channel - first_channel;
  if (channels_left <= 0) return;
  finish_runs<Config>(output, pixel, first_channel, channels_left, step, runs);

  const Images& images = output.images;
  const i64 stride = channel_stride_of<Config>(output);
  Out* first = static_cast<Out*>(images.data) + pixel.image * images.image_stride +
               offset_in_image(images, pixel.y, pixel.x) + first_channel * stride;
  KJ_UNROLL
  for (int run = 0; run < N; ++run, first += step * stride) {
    const int count = channels_left - run * step;
    if (count <= 0) continue;
    const auto rounded = Vector<Out, 4>::round(runs[run]);
    if constexpr (Config::kVectors && Config::kChannelsLast) {
      rounded.template store<4, Reuse::normal>(first);
    } else {
      rounded.scatter(first, stride, Config::kVectors ? 4 : count);
    }
  }
}

KJ_DEVICE float* address_in(const Partials& partials, i64 plane, u32 place, int channel) {
  return partials.data + (plane * partials.places + place) * partials.channels + channel;
}

// A `hopper` warp's share of a tile.
template <class Config>
inline constexpr int kWarpRows = greater(Config::kBlockM / kTallyWarps, 16);

// The Epilogue of the mainloops in gemm/. Under split-K or Winograd it leaves the runs to Finish.
template <class Config, bool kOnlyPartials = false>
struct Epilogue {
  // In NCHW, 8 pixels of 16 bits are only half a sector.
  static constexpr bool kPrefersRowPairs = !Config::kChannelsLast && sizeof(typename Config::Out) == 2;

  // A reference, so that the usual one stays a kernel parameter and takes no register.
  template <class WorkTile>
  static KJ_DEVICE const int& end_of(const GemmArgs& args, const WorkTile& work) {
    if constexpr (Config::kGrouped) return work.end_channel;
    return args.output.channels;
  }

  // Returns whether the row is a pixel of the output.
  template <class WorkTile>
  static KJ_DEVICE bool find_pixel(const GemmArgs& args, const WorkTile& work, int row, Pixel& pixel) {
    if (!work.has_row(args, row)) return false;
    pixel = work.pixel_of(args, row);
    if constexpr (!Config::kUpsampled) return true;
    pixel.y = 2 * pixel.y + work.phase / 2 - args.phase_shift[0];
    pixel.x = 2 * pixel.x + work.phase % 2 - args.phase_shift[1];
    return holds(args.output.images, pixel.y, pixel.x);
  }

  // The same for a lane's own row among a `hopper` warp's, which come in runs of 16 that are `pitch` apart.
  template <class WorkTile>
  static KJ_DEVICE bool find_lane_pixel(const GemmArgs& args, const WorkTile& work, u32 first_row, u32 pitch,
                                        Pixel& pixel) {
    const u32 lane = lane_index();
    return lane < kWarpRows<Config> &&
           find_pixel(args, work, first_row + lane / 16 * pitch + lane % 16, pixel);
  }

  // Asks L2 for what store() will read of a row.
  template <class WorkTile>
  static KJ_DEVICE void prefetch(const GemmArgs& args, const WorkTile& work, int row) {
    if constexpr (Config::kChannelsLast && (Config::kResidual || Config::kUserEpilogue)) {
      const Output& output = args.output;
      Pixel pixel;
      if (!find_pixel(args, work, row, pixel)) return;
      const int count = lesser(output.channels - work.first_channel, Config::kBlockN);
      if constexpr (Config::kResidual)
        prefetch_run<Config::kBlockN>(residual_at<Config>(output, pixel, work.first_channel), count);
      epilogue::UserOperands<Config::kUserEpilogue, Config::kBlockN>().prefetch(
          output.user, {{pixel.x, pixel.y, pixel.image}}, work.first_channel, count);
    }
  }

  // Returns whether the row is a pixel of the output.
  template <class WorkTile, int N>
  static KJ_DEVICE bool store(const GemmArgs& args, const WorkTile& work, int row, int column, int step,
                              Floats<4> (&runs)[N]) {
    Pixel pixel;
    if (!find_pixel(args, work, row, pixel)) return false;
    const int first_channel = work.first_channel + column;
    const int& end_channel = end_of(args, work);
    if (!kOnlyPartials && Config::kWinograd == 0 && (!Config::kMaySplit || args.partials.data == nullptr)) {
      write_output<Config>(args.output, pixel, first_channel, end_channel, step, runs);
      return true;
    }
    const u32 place = (pixel.image * args.grid.height + pixel.y) * args.grid.width + pixel.x;
    float* partials = address_in(args.partials, work.split, place, first_channel);
    KJ_UNROLL
    for (int run = 0; run < N; ++run) {
      if (first_channel + run * step >= end_channel) break;
      Vector<f32, 4>::round(runs[run]).template store<4, Reuse::normal>(partials + run * step);
    }
    return true;
  }

  // The same for all of a lane's rows, and then their statistics. take_row(i, runs) fills in the runs of its
  // ith, and gives that row. The whole warp must call it.
  template <int kRows, int N, class WorkTile, class TakeRow>
  static KJ_DEVICE void store_rows(const GemmArgs& args, const WorkTile& work, gemm::WarpPlace warp,
                                   int column, int step, TakeRow take_row) {
    bool present[kRows];
    Vector<typename Config::Out, 4> stored[kRows][N];
    KJ_UNROLL
    for (int i = 0; i < kRows; ++i) {
      Floats<4> runs[N];
      const int row = take_row(i, runs);
      present[i] = store(args, work, row, column, step, runs);
      KJ_UNROLL
      for (int run = 0; run < N; ++run) {
        stored[i][run] = Vector<typename Config::Out, 4>::round(runs[run]);
        stored[i][run].drop_conversions();
      }
    }
    tally_warp<Config>(args, work.image(), work.tile_in_image * warp.count + warp.nth,
                       work.first_channel + column, step, present, stored);
  }
};

}  // namespace kj::conv

namespace kj::gemm {

template <class Config>
inline constexpr bool kTakesAllRows<conv::Epilogue<Config>> = Config::kTallyRun != 0;

}  // namespace kj::gemm
