// Split-KV's second kernel: it weights each split's output by its share of the row's sum.
#pragma once

#include "attention/sequence.h"
#include "device/reduce.h"
#include "device/vector.h"

namespace kj::attention {

template <class Config>
struct Combine {
  using Args = attention::Args;
  using Out = typename Config::Q;
  static constexpr int kThreads = kCombineThreads;
  static constexpr int kColumns = 8;
  static constexpr int kAtOnce = 4;  // the splits whose loads a lane has in flight

  static KJ_DEVICE void run(const Args& args) {
    u32 index = block_index() * kThreads + thread_index();
    const u32 lane = take_axis(index, kCombineLanes);
    const u32 column = take_axis(index, Config::kHeadDimV / kColumns) * kColumns;
    const u32 first_partial = index * args.schedule.splits;
    const int head = take_axis(index, args.heads);
    const int token = index;

    pdl_wait();
    const bool varlen = args.cu_seqlens_q != nullptr;
    const bool exists = token < args.q_tokens &&
                        (!varlen || (token >= args.cu_seqlens_q[0] && token < args.cu_seqlens_q[args.batch]));
    Total total;
    for (u32 split = lane; exists && split < args.schedule.splits; split += kAtOnce * kCombineLanes) {
      add_splits(args, first_partial, split, column, total);
    }

    total.move_to(lane_max<kCombineLanes>(total.top));
    const float sum = lane_sum<kCombineLanes>(total.sum);
    KJ_UNROLL
    for (float& value : total.out.at)
      value = lane_sum<kCombineLanes>(value) * (sum == 0.0F ? 0.0F : approximate_reciprocal(sum));
    if (!exists || lane != 0) return;
    const int batch = varlen ? 0 : token / args.max_seqlen_q;
    const int query = token - batch * args.max_seqlen_q;
    Vector<Out, kColumns>::round(total.out).template store<Config::kAligned ? kColumns : 1, Reuse::normal>(
        address_in<Out>(args.out, batch, head, query) + column);
    if (column == 0 && args.lse.data != nullptr)
      *address_in<float>(args.lse, batch, head, query) = total.top + logarithm(sum);
  }

 private:
  struct Total {
    float top = -kLargest<f32>;
    float sum = 0;
    Floats<kColumns> out{};

    KJ_DEVICE void move_to(float higher) {
      const float factor = exponential(top - higher);
      top = higher;
      sum *= factor;
      KJ_UNROLL
      for (float& value : out.at) value *= factor;
    }
  };

  static KJ_DEVICE void add_splits(const Args& args, u32 first_partial, u32 split, u32 column, Total& total) {
    Vector<f32, kColumns> outs[kAtOnce] = {};
    Partial partials[kAtOnce];
    float top = total.top;
    KJ_UNROLL
    for (int i = 0; i < kAtOnce; ++i, split += kCombineLanes) {
      const u32 partial = first_partial + split;
      partials[i] =
          split < args.schedule.splits ? args.schedule.partials[partial] : Partial{masked_score(), 0};
      if (split < args.schedule.splits)
        outs[i] = Vector<f32, kColumns>::load<kColumns, Reuse::normal>(args.schedule.partial_out +
                                                                       partial * Config::kHeadDimV + column);
    }
    KJ_UNROLL
    for (const Partial& partial : partials) top = maximum(top, partial.row_max);
    total.move_to(top);
    KJ_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const float weight = partials[i].sum * exponential(partials[i].row_max - top);
      total.sum += weight;
      KJ_UNROLL
      for (int j = 0; j < kColumns; ++j) total.out[j] = fma(weight, outs[i].floats()[j], total.out[j]);
    }
  }
};

}  // namespace kj::attention
