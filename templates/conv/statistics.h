// From an output, or from its GEMM's partial statistics, to the statistics that GroupNorm takes.
#pragma once

#include "conv/spots.h"
#include "conv/tally.h"

namespace kj::conv {

// `extend` divides by the total count, so it cannot take two empty partials.
KJ_DEVICE void extend_if_any(Moments& total, const Moments& more) {
  if (more.count != 0) total.extend(more);
}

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
    constexpr int kAtOnce = 8;  // loads that a thread has in flight
    u32 sample = block_index();
    const u32 slice = take_axis(sample, args.slices);
    pdl_wait();
    if (sample >= args.samples) return;

    const u32 parts = args.tallies.images / args.samples * args.tallies.parts;
    const u32 count = args.slice_runs * parts;
    Moments own = Moments::empty();
    KJ_NO_UNROLL
    for (u32 first = thread_index(); first < count; first += kAtOnce * kThreads) {
      Moments others[kAtOnce];
      KJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 at = first + i * kThreads;
        others[i] = at < count
                        ? parts_of(args.tallies, slice * args.slice_runs + at / parts, sample)[at % parts]
                        : Moments::empty();
      }
      KJ_UNROLL
      for (const Moments& other : others) extend_centred(own, other);
    }

    Moments* totals = shared<Totals>().of;
    for (u32 half = kThreads / 2; half > 0; half /= 2) {
      if (thread_index() >= half && thread_index() < 2 * half) totals[thread_index()] = own;
      sync_block();
      if (thread_index() < half) extend_if_any(own, totals[thread_index() + half]);
    }
    if (thread_index() != 0) return;
    Moments& stored = static_cast<Moments*>(args.statistics)[block_index()];
    if (args.continues != 0) own.extend(stored);
    own.centre(1.0F / own.count);
    stored = own;
  }

 private:
  struct Totals {
    Moments of[kThreads];
  };

  // A warp's pivot is an extreme value, and a total's must be near the mean.
  static KJ_DEVICE void extend_centred(Moments& total, Moments more) {
    more.centre(approximate_reciprocal(greater(more.count, 1.0F)));
    extend_if_any(total, more);
  }
};

}  // namespace kj::conv
