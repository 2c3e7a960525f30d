// From a lane's accumulators to the output and its log-sum-exp, or under split-KV to Combine's partials.
#pragma once

#include "attention/softmax.h"

namespace kj::attention {

template <class Config, class Atom>
class Epilogue {
  using Layout = typename Atom::Layout;
  using Output = typename Atom::Output;

 public:
  // `acc` has the rows' columns from `first_column` on. The whole wave must call it.
  template <class Softmax, int N>
  static KJ_DEVICE void store(const Args& args, const Sequence<Config>& sequence, const Split& split,
                              const LaneRows<Layout>& rows, const Softmax& softmax, const float (&acc)[N],
                              int first_column) {
    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth) {
      const Row& row = rows.at[nth];
      const int token = sequence.first_query + row.query;
      const bool exists = row.query < sequence.queries;
      Partial total = softmax.total(nth);
      const float factor = finish(args, total, row.head, split.index == 0);
      const auto store_row = [&](auto* out) {
        store_runs(out, exists && first_column < Config::kHeadDimV, first_column, acc, nth, factor);
      };
      const bool leads = exists && first_column == 0 && Layout::lane_in_row() == 0;
      if (Config::kSplitKv && split.count > 1) {
        const u32 partial =
            split.first_partial + (row.query * args.heads + row.head) * split.count + split.index;
        store_row(args.schedule.partial_out + partial * Config::kHeadDimV);
        if (leads) args.schedule.partials[partial] = total;
      } else {
        store_row(address_in<typename Config::Out>(args.out, sequence.batch, row.head, token));
        if (leads && args.lse.data != nullptr)
          *address_in<float>(args.lse, sequence.batch, row.head, token) =
              total.row_max + logarithm(total.sum);
      }
    }
  }

 private:
  // Adds the sink to the total, and gives what the row's accumulators are multiplied by.
  static KJ_DEVICE float finish(const Args& args, Partial& total, int head, bool with_sink) {
    float factor = 1.0F;
    if (Config::kSinks && with_sink) {
      const float sink = value_for(args.sinks, 0, head);
      const float top = maximum(total.row_max, sink);
      factor = exponential(total.row_max - top);
      total = {top, fma(total.sum, factor, exponential(sink - top))};
    }
    factor *= total.sum == 0.0F ? 0.0F : approximate_reciprocal(total.sum);
    if (kHasKvScales<Config> && args.v_scale.data != nullptr)
      factor *= value_for(args.v_scale, 0, head / Config::kGqaGroup);
    return factor;
  }

  template <class T, int N>
  static KJ_DEVICE void store_runs(T* row, bool exists, int first_column, const float (&acc)[N], int nth,
                                   float factor) {
    constexpr int kColumns = Layout::columns_in(N);
    constexpr int kSpan = Output::kRunSpan;
    Vector<T, 4> runs[kColumns / kSpan];
    KJ_UNROLL
    for (int i = 0; i < kColumns / kSpan; ++i)
      runs[i] = Output::template rounded_run<T>(acc + Layout::values_in(kSpan * i), nth, factor);
    if (!exists) return;
    first_column += Output::run_column();
    KJ_UNROLL
    for (int i = 0; i < kColumns / kSpan; ++i) {
      if (Config::kHeadDimV % kColumns != 0 && first_column + kSpan * i >= Config::kHeadDimV) break;
      runs[i].template store<Config::kAligned ? 4 : 1, Reuse::normal>(row + first_column + kSpan * i);
    }
  }
};

}  // namespace kj::attention
