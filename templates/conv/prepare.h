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

    const i64* strides = args.weight.strides;
    const auto* kernel = static_cast<const typename Config::Weight*>(args.weight.data) +
                         spot.place * strides[0] + spot.channel * strides[1];
    const auto read = [&](int y, int x, int z = 0) {
      return read_channels<kPrepareShape.run>(kernel + z * strides[2] + y * strides[3] + x * strides[4],
                                              strides[1], args.in_channels - spot.channel);
    };
    const auto write = [&](int position, int positions, const auto& values) {
      Operand<Config>::write(args.prepared, i64{spot.place} * positions + position, args.padded_channels,
                             spot.channel, values);
    };
    if constexpr (Config::kUpsampled) {
      // Along each axis: the two taps of the first phase, and then those of the second.
      constexpr double kSums[4][3] = {{1, 0, 0}, {0, 1, 1}, {1, 1, 0}, {0, 0, 1}};
      transform<kShape.run>(kSums, read, [&](int i, int j, const auto& values) {
        write((i / 2 * 2 + j / 2) * 4 + i % 2 * 2 + j % 2, 4 * kPhases, values);
      });
    } else if constexpr (Config::kWinograd == 0) {
      // The loads of a 3x3 kernel are all in flight at once.
      constexpr int kAtOnce = 9;
      int x = 0, y = 0, z = 0;
      KJ_NO_UNROLL
      for (int first = 0; first < args.taps; first += kAtOnce) {
        Floats<kShape.run> values[kAtOnce];
        KJ_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          values[i] = read(y, x, z);
          if (first + i + 1 >= args.taps) continue;
          if (++x == args.kernel_width) x = 0, ++y;
          if (y == args.kernel_height) y = 0, ++z;
        }
        KJ_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          if (first + i < args.taps) write(first + i, args.taps, values[i]);
        }
      }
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
