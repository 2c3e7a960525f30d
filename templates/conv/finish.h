// From a GEMM's planes of partials to the output.
#pragma once

#include "conv/epilogue.h"

namespace kj::conv {

template <class Config>
struct Finish {
  using Args = FinishArgs;
  static constexpr int kThreads = kSpotThreads;

  static KJ_DEVICE void run(const Args& args) {
    const Spot spot = own_spot(finish_shape(Config::kChannelsLast), args.output.channels);
    const Pixel pixel = pixel_at(args.grid, spot.place);
    pdl_wait();
    if (static_cast<u32>(pixel.image) >= args.grid.images || spot.channel >= args.output.channels) return;

    const auto read = [&](u32 plane) {
      return read_run<true>(address_in(args.partials, plane, spot.place, spot.channel), 1, 4);
    };
    const auto write = [&](int down, int right, const Floats<4>& values) {
      constexpr int kStep = greater(Config::kWinograd, 1);
      const Pixel own{pixel.image, pixel.y * kStep + down, pixel.x * kStep + right};
      Floats<4> runs[] = {values};
      if (holds(args.output.images, own.y, own.x))
        write_output<Config>(args.output, own, spot.channel, args.output.channels, 0, runs);
    };
    if constexpr (Config::kWinograd == 0) {
      Floats<4> sum{};
      KJ_UNROLL_BY_4
      for (u32 plane = 0; plane < args.partials.planes; ++plane) add_multiple(sum, 1, read(plane));
      write(0, 0, sum);
    } else {
      constexpr Winograd<Config::kWinograd> kMatrices;
      transform<4>(kMatrices.a, [&](int i, int j) { return read(i * (Config::kWinograd + 2) + j); }, write);
    }
  }
};

}  // namespace kj::conv
