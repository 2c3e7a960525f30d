// From split-K's partials to the output. They are added in the order of K, so every run gives the same bits.
#pragma once

#include "linear/epilogue.h"

namespace kj::linear {

template <class Config>
struct Finish {
  using Args = GemmArgs;
  static constexpr int kThreads = kHelperThreads;

  static KJ_DEVICE void run(const Args& args) {
    u32 token = block_index() * kThreads + thread_index();
    const u32 column = 4 * take_axis(token, ceil_div(Config::kOutFeatures, 4));
    pdl_wait();
    if (token >= args.tokens) return;

    OutputRun<Config> output;
    output.load(args, /*expert=*/0, token, column);
    typename OutputRun<Config>::Sums sums = {};
    KJ_UNROLL_BY_4
    for (u32 split = 0; split < args.split_k; ++split) {
      KJ_UNROLL
      for (int half = 0; half < kHalves<Config>; ++half) {
        const float* partial = partials_at<Config>(args, split, token, half, column);
        epilogue::add(sums[half], Vector<f32, 4>::load<4, Reuse::last_use>(partial).floats());
      }
    }
    output.store(args, token, column, sums);
  }
};

}  // namespace kj::linear
