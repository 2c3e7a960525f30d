// From the caller's input to the GEMM's A, padding included. With kRepeats, it upsamples too.
#pragma once

#include "conv/spots.h"

namespace kj::conv {

template <class Config>
struct Stage {
  using Args = StageArgs;
  using X = typename Config::X;
  static constexpr int kThreads = kSpotThreads;
  static constexpr int kRun = stage_shape(Config::kWinograd, Config::kChannelsLast).run;

  static KJ_DEVICE void run(const Args& args) {
    const int row_channels = args.padded_channels * args.groups;
    const Spot spot = own_spot(stage_shape(Config::kWinograd, Config::kChannelsLast), row_channels);
    pdl_wait();
    if (spot.place >= args.places || spot.channel >= row_channels) return;

    const Images& images = args.input.images;
    const Pixel pixel = pixel_at(args.grid, spot.place);
    const int z = pixel.image - args.input.front;
    const int group = Config::kGrouped ? spot.channel / args.padded_channels : 0;
    const int in_group = spot.channel - group * args.padded_channels;
    const int count = holds_frame(args.input, z) ? args.channels - in_group : 0;
    const i64 start = z * images.image_stride + (group * args.channels + in_group) * images.channel_stride;
    const auto read = [&](int down, int right) -> Floats<kRun> {
      constexpr int kStep = greater(Config::kWinograd, 1);
      constexpr int kShift = Config::kRepeats ? 1 : 0;
      const int y = (pixel.y * kStep + down - args.input.top) >> kShift;
      const int x = (pixel.x * kStep + right - args.input.left) >> kShift;
      if (count <= 0 || !holds(images, y, x)) return {};
      const X* first = static_cast<const X*>(images.data) + start + offset_in_image(images, y, x);
      if constexpr (Config::kVectors)
        return Vector<X, kRun>::template load<kRun, Reuse::normal>(first).floats();
      return read_channels<kRun>(first, Config::kChannelsLast ? 1 : images.channel_stride, count);
    };
    const auto write = [&](int i, int j, const Floats<kRun>& values) {
      const i64 position = i * (Config::kWinograd + 2) + j;
      Operand<Config>::write(args.staged, position * args.places + spot.place, row_channels, spot.channel,
                             values);
    };
    if constexpr (Config::kWinograd == 0) {
      write(0, 0, read(0, 0));
    } else {
      constexpr Winograd<Config::kWinograd> kMatrices;
      transform<kRun>(kMatrices.b, read, write);
    }
  }
};

}  // namespace kj::conv
