// What a block of a tiled GEMM works on: kBlockM tokens by kBlockN rows of the weights, over one split of K.
#pragma once

#include "gemm/k_loop.h"
#include "linear/operands.h"

namespace kj::linear {

template <class Config>
struct WorkTile {
  u32 first_token;
  u32 first_column;
  u32 split;
  int expert;  // negative for a tile that no token is in

  // Tiles go down a band of tokens before they go across, so that those which run at once share both operands
  // in L2. The kBlocks of a cluster have one index, and neighbouring tokens.
  template <int kBlocks = 1>
  static KJ_DEVICE WorkTile at(const GemmArgs& args, u32 index, u32 block_in_cluster = 0) {
    constexpr u32 kColumns = Config::kBlockN / kHalves<Config>;
    constexpr u32 kTokens = kBlocks * Config::kBlockM;
    constexpr u32 kBand = 2048 / kTokens;
    const u32 split = take_axis(index, args.split_k);
    u32 in_band = take_axis(index, kBand * ceil_div(Config::kOutFeatures, kColumns));
    const u32 top = index * kBand;
    const u32 down = top + take_axis(in_band, lesser(kBand, ceil_div(args.tokens, kTokens) - top));
    const u32 first_token = down * kTokens + block_in_cluster * Config::kBlockM;
    return {first_token, in_band * kColumns, split, expert_of<Config>(args, first_token)};
  }

  // Splits meet between whole steps of kStepK.
  template <int kBlockK>
  KJ_DEVICE gemm::Steps steps_of(const GemmArgs& args) const {
    const gemm::Steps whole = gemm::share_of(kSteps<Config>, split, args.split_k);
    return {whole.begin * (kStepK / kBlockK), whole.end * (kStepK / kBlockK)};
  }

  // Past the last token, that one repeats.
  KJ_DEVICE u32 token(const GemmArgs& args, u32 row) const {
    return lesser(first_token + row, args.tokens - 1);
  }
};

}  // namespace kj::linear
