// From an output, or from its GEMM's partial statistics, to the statistics that GroupNorm takes.
#pragma once

#include "conv/spots.h"
#include "conv/tally.h"

namespace kj::conv {

// For a way to convolve that keeps no statistics: it reads the output back. A part is every nth pixel.
template <class Config>
struct Measure {
  using Args = MeasureArgs;
  using Out = typename Config::Out;
  static constexpr int kThreads = kSpotThreads;
  static constexpr int kRun = Config::kTallyRun;

  static KJ_DEVICE void run(const Args& args) {
    const Spot spot = own_spot(measure_shape(kRun, Config::kChannelsLast), args.channels);
    u32 image = spot.place;
    const u32 part = take_axis(image, args.tallies.parts);
    pdl_wait();
    if (image >= args.tallies.images || spot.channel >= args.channels) return;

    const Images& images = args.images;
    const Out* first = static_cast<const Out*>(images.data) + image * images.image_stride +
                       spot.channel * images.channel_stride;
    Moments total = Moments::empty();
    int nth = 0;
    KJ_UNROLL_BY_4
    for (i64 pixel = part; pixel < i64{images.height} * images.width; pixel += args.tallies.parts)
      total.add(read_channels<kRun>(first + pixel * images.pixel_stride, images.channel_stride, kRun), ++nth);
    parts_of(args.tallies, spot.channel / kRun, image)[part] = total;
  }
};

// A block adds up one slice of one sample, in a fixed order.
template <class Config>
struct Merge {
  using Args = MergeArgs;
  static constexpr int kThreads = Config::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    u32 sample = block_index();
    const u32 slice = take_axis(sample, args.slices);
    const Divisor32& parts = args.sample_parts;
    const Moments* first = parts_of(args.tallies, slice * args.slice_runs, sample);
    pdl_wait();
    if (sample >= args.samples) return;

    // One pass over memory, since each round trip is on the call's critical path.
    constexpr int kAtOnce = 4;
    Moments own = Moments::empty();
    KJ_NO_UNROLL
    for (u32 start = thread_index(); start < args.slice_runs * parts; start += kAtOnce * kThreads) {
      Moments loaded[kAtOnce];
      KJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        u32 run = start + i * kThreads;
        const u32 part = take_axis(run, parts);
        loaded[i] = run < args.slice_runs ? first[u64{run} * args.tallies.images * args.tallies.parts + part]
                                          : Moments::empty();
      }
      KJ_UNROLL
      for (const Moments& other : loaded) {
        if (other.count != 0) own.extend(other);
      }
    }
    // The first turn finds the mean. About that, the second adds up the squares with no cancellation.
    Moments total = team_total<kThreads, 1, false>(own, 0);
    own.move_pivot(fma(total.sum, approximate_reciprocal(total.count), total.pivot));
    total = team_total<kThreads, 1, false>(own, 1);
    if (thread_index() != 0) return;
    Moments& stored = static_cast<Moments*>(args.statistics)[block_index()];
    if (args.continues != 0) total.extend(stored);
    total.centre(1.0F / total.count);
    stored = total;
  }
};

}  // namespace kj::conv
