// What a block of a tiled GEMM works on: kBlockM tokens by kBlockN rows of the weights, over one split of K.
#pragma once

#include "gemm/k_loop.h"
#include "linear/operands.h"

namespace kj::linear {

template <class Config>
struct WorkTile : TokenTile {
  u32 first_token;
  u32 first_column;
  u32 split;

  // Tiles go down a band of tokens before they go across, so that those which run at once share both operands
  // in L2. A cluster has one index, and its blocks are neighbours either down or across.
  template <int kDown = 1, int kAcross = 1>
  static KJ_DEVICE WorkTile at(const GemmArgs& args, u32 index, u32 block_in_cluster = 0) {
    constexpr u32 kColumns = Config::kBlockN / kHalves<Config>;
    constexpr u32 kTokens = kDown * Config::kBlockM;
    const u32 band = (Config::kGrouped ? args.band_tokens : kBandTokens) / kTokens;
    const u32 split = args.split_k == 1 ? 0 : take_axis(index, args.split_k);
    u32 in_band = take_axis(index, band * ceil_div(Config::kOutFeatures, kAcross * kColumns));
    const u32 top = index * band;
    const u32 down = top + take_axis(in_band, lesser(band, ceil_div(args.tokens, kTokens) - top));
    const u32 first_token = down * kTokens + block_in_cluster % kDown * Config::kBlockM;
    const u32 first_column = (in_band * kAcross + block_in_cluster % kAcross) * kColumns;
    return {token_tile_at<Config>(args, first_token), first_token, first_column, split};
  }

  // Splits meet between whole units of K, up to which it is filled with zeros.
  template <int kBlockK, int kUnit = kStepK>
  KJ_DEVICE gemm::Steps steps_of(const GemmArgs& args) const {
    const gemm::Steps whole = gemm::share_of(ceil_div(Config::kInFeatures, kUnit), split, args.split_k);
    return {whole.begin * (kUnit / kBlockK), whole.end * (kUnit / kBlockK)};
  }

  // Past the last token, that one repeats.
  KJ_DEVICE u32 token(const GemmArgs& args, u32 row) const {
    return lesser(first_token + row, args.tokens - 1);
  }
};

}  // namespace kj::linear
