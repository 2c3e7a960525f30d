// Merges attention outputs by their log-sum-exp. A thread has kColumns of one row, and a block whole rows.
#pragma once

#include "device/indexing.h"
#include "device/vector.h"
#include "merge_attention/args.h"

namespace kj::merge_attention {

template <class Config>
struct Merge {
  using Args = merge_attention::Args;
  static constexpr int kThreads = Config::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    const u32 row_in_block = thread_index() / kThreadsPerRow;
    const u32 row = block_index() * kRows + row_in_block;
    const bool exists = row_in_block < kRows && row < args.rows;
    const Place place = place_of(args, exists ? row : 0, thread_index() % kThreadsPerRow * kColumns);

    pdl_wait();
    Total total;
    if (exists) {
      if constexpr (Config::kStacked) {
        add_stack(args, place, total);
      } else {
        add_pair(args, place, total);
      }
      const float scale = total.sum == 0.0F ? 0.0F : approximate_reciprocal(total.sum);
      Vector<Out, kColumns>::round(total.out.times(scale))
          .template store<kAlign, Reuse::normal>(place.template row_in<Out>(args.merged.out) + place.column);
    }
    if (args.merged.lse.data == nullptr) return;
    sync_block();  // in place, every thread of the row must have read the old lse
    if (exists && place.column == 0)
      *place.template row_in<float>(args.merged.lse) = total.max + logarithm(total.sum);
  }

 private:
  using A = typename Config::A;
  using B = typename Config::B;
  using Out = typename Config::Out;
  static constexpr int kColumns = Config::kColumns;
  static constexpr int kAlign = Config::kAligned ? kColumns : 1;
  static constexpr int kThreadsPerRow = Config::kHeadDim / kColumns;
  static constexpr int kRows = kThreads / kThreadsPerRow;
  static constexpr int kPartsInFlight = 4;

  struct Place {
    u32 index[kRowAxes];
    u32 column;

    template <class T>
    KJ_DEVICE T* row_in(const View& view) const {
      return static_cast<T*>(view.data) + index[0] * view.strides[0] + index[1] * view.strides[1] +
             index[2] * view.strides[2];
    }
  };

  template <class T>
  struct Part {
    Vector<T, kColumns> out;
    float lse;

    // Of a row with no keys, which FlashAttention-2 marks with +inf. Its output may hold anything.
    KJ_DEVICE bool is_empty() const { return absolute(lse) > kLargest<f32>; }
  };

  // Online softmax over the parts: `sum` and `out` are in units of e^max.
  struct Total {
    float max = -kLargest<f32>;
    float sum = 0;
    Floats<kColumns> out{};

    template <class T>
    KJ_DEVICE void add(const Part<T>& part) {
      if (part.is_empty()) return;
      const float new_max = maximum(max, part.lse);
      const float rescale = exponential(max - new_max);
      const float weight = exponential(part.lse - new_max);
      const Floats<kColumns> values = part.out.floats();
      max = new_max;
      sum = fma(sum, rescale, weight);
      KJ_UNROLL
      for (int i = 0; i < kColumns; ++i) out[i] = fma(weight, values[i], product(out[i], rescale));
    }
  };

  static KJ_DEVICE Place place_of(const Args& args, u32 row, u32 column) {
    const u32 first = take_axis(row, args.extents[0]);
    const u32 second = take_axis(row, args.extents[1]);
    return {{first, second, row}, column};
  }

  // Loaded as a Vector like the output, so that the compiler cannot sink one load below the use of another.
  template <class T>
  static KJ_DEVICE Part<T> load(const T* out, const float* lse) {
    return {Vector<T, kColumns>::template load<kAlign, Reuse::normal>(out),
            Vector<f32, 1>::load<1, Reuse::normal>(lse).floats()[0]};
  }

  template <class T>
  static KJ_DEVICE Part<T> load(const State& state, const Place& place) {
    return load(place.template row_in<T>(state.out) + place.column, place.template row_in<float>(state.lse));
  }

  static KJ_DEVICE void add_pair(const Args& args, const Place& place, Total& total) {
    const Part<A> a = load<A>(args.a, place);
    const Part<B> b = load<B>(args.b, place);
    pin_loads();
    total.add(a);
    total.add(b);
  }

  static KJ_DEVICE void add_stack(const Args& args, const Place& place, Total& total) {
    const A* out = place.template row_in<A>(args.a.out) + place.column;
    const float* lse = place.template row_in<float>(args.a.lse);
    KJ_NO_UNROLL
    for (int first = 0; first < args.parts; first += kPartsInFlight) {
      Part<A> parts[kPartsInFlight] = {};
      KJ_UNROLL
      for (int i = 0; i < kPartsInFlight; ++i) {
        const int part = first + i;
        if (part < args.parts)
          parts[i] = load(out + part * args.out_part_stride, lse + part * args.lse_part_stride);
      }
      pin_loads();
      KJ_UNROLL
      for (int i = 0; i < kPartsInFlight; ++i) {
        if (first + i < args.parts) total.add(parts[i]);
      }
    }
  }
};

}  // namespace kj::merge_attention
