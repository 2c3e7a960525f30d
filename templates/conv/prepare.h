// From plain weights, with any strides, to the GEMM's B.
#pragma once

#include "conv/spots.h"

namespace kj::conv {

template <class Config>
struct Prepare {
  using Args = PrepareArgs;
  static constexpr int kThreads = kSpotThreads;

  static KJ_DEVICE void run(const Args& args) {
    constexpr SpotShape kShape = kPrepareShape;
    const Spot spot = own_spot(kShape, args.padded_channels);
    pdl_wait();
    if (spot.place >= static_cast<u32>(args.out_channels) || spot.channel >= args.padded_channels) return;

    const auto* kernel = static_cast<const typename Config::Weight*>(args.weight) +
                         spot.place * args.strides[0] + spot.channel * args.strides[1];
    const auto read = [&](int y, int x) {
      return read_channels<kPrepareShape.run>(kernel + y * args.strides[2] + x * args.strides[3],
                                              args.strides[1], args.in_channels - spot.channel);
    };
    const auto write = [&](int position, int positions, const auto& values) {
      Operand<Config>::write(args.prepared, i64{spot.place} * positions + position, args.padded_channels,
                             spot.channel, values);
    };
    if constexpr (Config::kWinograd == 0) {
      KJ_UNROLL_BY_4
      for (int tap = 0; tap < args.taps; ++tap)
        write(tap, args.taps, read(tap / args.kernel_width, tap % args.kernel_width));
    } else {
      constexpr int kSide = Config::kWinograd + 2;
      constexpr Winograd<Config::kWinograd> kMatrices;
      transform<kShape.run>(kMatrices.g, read, [&](int i, int j, const auto& values) {
        write(i * kSide + j, kSide * kSide, values);
      });
    }
  }
};

}  // namespace kj::conv
