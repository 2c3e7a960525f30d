// Arithmetic and nothing else: plain FMAs, or a warp's atom on bf16 operands that stay in registers.
#pragma once

#include "device/indexing.h"
#include "peak/args.h"

namespace kj::peak {

template <int N>
KJ_DEVICE void store_sum(const Args& args, const float (&acc)[N]) {
  float sum = 0;
  KJ_UNROLL
  for (const float value : acc) sum += value;
  args.sums[block_index() * kThreads + thread_index()] = sum;
}

// step(values) advances one chain of kValues by kFlops for each thread. Chains start apart, or the compiler
// would merge them.
template <int kValues, int kFlops, class Step>
KJ_DEVICE void run_chains(const Args& args, Step step) {
  float acc[kChains * kValues];
  KJ_UNROLL
  for (int i = 0; i < kChains * kValues; ++i) acc[i] = static_cast<float>(i);
  KJ_NO_UNROLL
  for (u32 turn = 0; turn < args.rounds * (kFlopsPerRound / (kThreads * kChains * kFlops)); ++turn) {
    KJ_UNROLL
    for (int chain = 0; chain < kChains; ++chain) step(acc + chain * kValues);
  }
  store_sum(args, acc);
}

template <class Config>
struct OfFma {
  using Args = peak::Args;
  static constexpr int kThreads = peak::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    constexpr int kValues = 8;
    const float factor = float_from_bits(opaque(bits_of(0.5F)));
    run_chains<kValues, 2 * kValues>(args, [&](float* values) {
      KJ_UNROLL
      for (int i = 0; i < kValues; ++i) values[i] = fma(values[i], factor, factor);
    });
  }
};

template <class Config, class Atom>
struct OfWarpAtom {
  using Args = peak::Args;
  static constexpr int kThreads = peak::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    constexpr int kValues = Atom::Layout::values_in(Atom::kN);
    typename Atom::Fragment ones;
    KJ_UNROLL
    for (u32& word : ones.words) word = opaque(pack_pair<bf16>(1, 1));
    run_chains<kValues, 2 * kValues*(Atom::kKBytes / 2)>(
        args, [&](float* values) { Atom::mma(values, ones.words, ones); });
  }
};

}  // namespace kj::peak
