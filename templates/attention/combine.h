// Split-KV's second kernel: it weights each split's output by its share of the row's sum.
#pragma once

#include "attention/shared_splits.h"
#include "device/reduce.h"
#include "device/vector.h"

namespace kj::attention {

template <class Config>
struct Combine {
  using Args = attention::Args;
  using Out = typename Config::Out;
  static constexpr int kThreads = kCombineThreads;

  static KJ_DEVICE void run(const Args& args) {
    // The plan was complete before the kernel ahead of this one began, so it is read ahead of the wait.
    const Schedule& schedule = args.schedule;
    const u32 tokens = schedule.plan != nullptr
                           ? schedule.plan->split_tokens
                           : args.q_tokens - schedule.unsplit_sequences * args.max_seqlen_q;
    const u32 runs = tokens * args.heads * kRunsPerRow;
    // A few rows of many splits get more lanes each, if the grid has them to spare.
    if (schedule.splits > 2 * kAtOnce && runs * kCombineLanes <= schedule.combine_blocks * kThreads) {
      combine_all<kCombineLanes>(args, runs);
    } else {
      combine_all<2>(args, runs);
    }
  }

 private:
  static constexpr int kColumns = kCombineColumns;
  static constexpr int kRunsPerRow = Config::kHeadDimV / kColumns;
  static constexpr int kAtOnce = 4;  // the splits whose loads a lane has in flight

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

  // Every block waits, with work or without, so that this kernel cannot end before the one ahead.
  template <int kLanes>
  static KJ_DEVICE void combine_all(const Args& args, u32 runs) {
    u32 first = block_x() * kThreads / kLanes;
    do {
      u32 index = first + thread_index() / kLanes;
      const bool exists = index < runs;
      const u32 column = take_axis(index, kRunsPerRow) * kColumns;
      const u32 head = take_axis(index, args.heads);
      const SplitToken token = exists ? token_at(args, index) : SplitToken{};
      pdl_wait();
      combine<kLanes>(args, token, head, column);
      first += args.schedule.combine_blocks * kThreads / kLanes;
    } while (first < runs);
  }

  // With no splits if it needs no combining.
  static KJ_DEVICE SplitToken token_at(const Args& args, u32 index) {
    if (args.schedule.plan != nullptr) return args.schedule.split_tokens[index];
    if (args.schedule.shared_splits != 0) {
      const SplitShare share = find_split_share(args, [&](const SplitShare& one) {
        return index - one.first_token(args) < static_cast<u32>(one.lengths.queries);
      });
      return token_of(args, share.lengths, share.split(args, 0), index - share.first_token(args));
    }
    // Otherwise, with cu_seqlens_q only a lone sequence is split.
    index += args.schedule.unsplit_sequences * args.max_seqlen_q;
    const int token = args.cu_seqlens_q != nullptr ? index : index % args.max_seqlen_q;
    const Lengths lengths = lengths_of(args, args.cu_seqlens_q != nullptr ? 0 : index / args.max_seqlen_q);
    return token_of(args, lengths, unplanned_split(args, lengths, 0), token - lengths.first_query);
  }

  static KJ_DEVICE SplitToken token_of(const Args& args, const Lengths& lengths, const Split& split,
                                       int query) {
    if (query < 0 || query >= lengths.queries || split.count == 1) return {};
    return {lengths.batch, lengths.first_query + query, split.count,
            split.first_partial + query * args.heads * split.count};
  }

  template <int kLanes>
  static KJ_DEVICE void combine(const Args& args, const SplitToken& token, u32 head, u32 column) {
    const u32 lane = thread_index() % kLanes;
    Total total;
    for (u32 split = lane; split < token.splits; split += kAtOnce * kLanes)
      add_splits<kLanes>(args.schedule, token.first_partial + head * token.splits, split, token.splits,
                         column, total);

    total.move_to(lane_max<kLanes>(total.top));
    const float sum = lane_sum<kLanes>(total.sum);
    KJ_UNROLL
    for (float& value : total.out.at)
      value = lane_sum<kLanes>(value) * (sum == 0.0F ? 0.0F : approximate_reciprocal(sum));
    if (token.splits == 0 || lane != 0) return;
    Vector<Out, kColumns>::round(total.out).template store<Config::kAligned ? kColumns : 1, Reuse::normal>(
        address_in<Out>(args.out, token.batch, head, token.token) + column);
    if (column == 0 && args.lse.data != nullptr)
      *address_in<float>(args.lse, token.batch, head, token.token) = total.top + logarithm(sum);
  }

  template <int kLanes>
  static KJ_DEVICE void add_splits(const Schedule& schedule, u32 first_partial, u32 split, u32 splits,
                                   u32 column, Total& total) {
    Vector<f32, kColumns> outs[kAtOnce] = {};
    Partial partials[kAtOnce];
    float top = total.top;
    KJ_UNROLL
    for (int i = 0; i < kAtOnce; ++i, split += kLanes) {
      const u32 partial = first_partial + split;
      partials[i] = split < splits ? schedule.partials[partial] : Partial{masked_score(), 0};
      if (split < splits)
        outs[i] = Vector<f32, kColumns>::load<kColumns, Reuse::normal>(schedule.partial_out +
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
