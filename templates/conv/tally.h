// The partial statistics of an output that is still in registers. They are of the rounded values, which are
// what GroupNorm will read.
#pragma once

#include "conv/args.h"
#include "device/statistics.h"

namespace kj::conv {

KJ_DEVICE Moments* parts_of(const Tallies& tallies, u32 run, u32 image) {
  return static_cast<Moments*>(tallies.data) + (u64{run} * tallies.images + image) * tallies.parts;
}

// Over the 8 lanes of an m16n8 accumulator that have the same columns.
template <class Combine>
KJ_DEVICE float down_column(float value, Combine combine) {
  value = combine(value, exchange<4>(value));
  value = combine(value, exchange<8>(value));
  return combine(value, exchange<16>(value));
}

// One partial for each kTallyRun channels of a warp's rows. Its pivot is one of its values, so an offset
// cancels exactly. The whole warp must call it.
template <class Config, int kRows, int N>
KJ_DEVICE void tally_warp(const GemmArgs& args, u32 image, u32 part, int first_channel, int step,
                          const bool (&present)[kRows],
                          const Vector<typename Config::Out, 4> (&runs)[kRows][N]) {
  constexpr int kRun = Config::kTallyRun;
  const auto plus = [](float a, float b) { return a + b; };
  const auto larger = [](float a, float b) { return maximum(a, b); };
  float count = 0;
  KJ_UNROLL
  for (const bool one : present) count += one ? static_cast<float>(kRun) : 0.0F;
  count = down_column(count, plus);

  KJ_UNROLL
  for (int run = 0; run < N; ++run) {
    Floats<4> values[kRows];
    KJ_UNROLL
    for (int i = 0; i < kRows; ++i) values[i] = runs[i][run].floats();
    KJ_UNROLL
    for (int first = 0; first < 4; first += kRun) {
      float pivot = -kLargest<f32>;
      KJ_UNROLL
      for (int i = 0; i < kRows; ++i) pivot = present[i] ? values[i][first] : pivot;
      pivot = down_column(pivot, larger);
      float sum = 0;
      float squares = 0;
      KJ_UNROLL
      for (int i = 0; i < kRows * kRun; ++i) {
        const float deviation = values[i / kRun][first + i % kRun] - pivot;
        if (present[i / kRun]) sum += deviation;
        if (present[i / kRun]) squares = fma(deviation, deviation, squares);
      }
      const Moments total{count, count == 0 ? 0.0F : pivot, down_column(sum, plus),
                          down_column(squares, plus)};
      const int channel = first_channel + run * step + first;
      if (thread_index() % 32 < 4 && channel < args.output.channels)
        parts_of(args.tallies, channel / kRun, image)[part] = total;
    }
  }
}

}  // namespace kj::conv
