// The Epilogue of gemm/warp_specialized.h for an aligned 16-bit output, which leaves through shared memory.
// TMA stores it while the next tile's MMAs run.
#pragma once

#include "gemm/output_ring.h"
#include "linear/epilogue.h"

namespace kj::linear {

template <class Config>
class StagedEpilogue : public Epilogue<Config, /*kOnlyPartials=*/true> {
 public:
  static constexpr int kStagedChunks = Config::kStagedChunks;

  static KJ_DEVICE bool stages(const HopperArgs& args) { return args.rest.partials == nullptr; }

  // A warp's 16 rows of one accumulator, from `first_row` of the tile. The whole warp must call it.
  template <class WorkTile, int N>
  static KJ_DEVICE void stage(const HopperArgs& all, const WorkTile& work, u32 first_row,
                              const float (&acc)[N], gemm::OutputRing<kStagedChunks>& ring) {
    const GemmArgs& args = all.rest;
    if (static_cast<int>(first_row) >= work.tokens) return;
    const u32 tokens[] = {work.token(args, first_row + Layout::row(0)),
                          work.token(args, first_row + Layout::row(1))};
    TokenTerms<Config> of_tokens[2];
    KJ_UNROLL
    for (int nth = 0; nth < 2; ++nth) of_tokens[nth].load(args, work.expert, tokens[nth]);

    PairTerms terms[kPairs];
    const auto load = [&](int pair) {
      const u32 column = work.first_column + 8 * pair + Layout::first_column();
      const Columns<Config, 2> columns{Config::kWholeTiles ? column
                                                           : lesser<u32>(column, Config::kOutFeatures - 2)};
      terms[pair].columns.load(args, work.expert, columns);
      KJ_UNROLL
      for (int nth = 0; nth < 2; ++nth) terms[pair].elements[nth].load(args, tokens[nth], columns);
    };
    KJ_UNROLL
    for (int pair = 0; pair < kPairsAhead; ++pair) load(pair);

    u32 words[2 * kChunkPairs];
    KJ_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair + kPairsAhead < kPairs) load(pair + kPairsAhead);
      KJ_UNROLL
      for (int nth = 0; nth < 2; ++nth) {
        Floats<2> sums[kHalves<Config>];
        KJ_UNROLL
        for (int half = 0; half < kHalves<Config>; ++half) {
          const float* values = acc + Layout::values_in(8 * (half * kPairs + pair)) + 2 * nth;
          sums[half] = {{values[0], values[1]}};
        }
        words[pair % kChunkPairs * 2 + nth] =
            result_of<Config>(args, sums, of_tokens[nth], terms[pair].columns, terms[pair].elements[nth])
                .words[0];
      }
      if ((pair + 1) % kChunkPairs == 0)
        ring.store(words, all.out, work.first_column + 8 * (pair + 1 - kChunkPairs),
                   work.first_token + first_row);
    }
  }

 private:
  using Layout = mma::M16N8;
  static constexpr int kColumns = Config::kBlockN / kHalves<Config>;
  // Of columns. A lane has one in every 8.
  static constexpr int kPairs = kColumns / 8;
  static constexpr int kChunkPairs = gemm::OutputChunk::kColumns / 8;
  static constexpr int kPairsAhead = Config::kUserEpilogue ? 2 : 8;

  struct PairTerms {
    ColumnTerms<Config, 2> columns;
    ElementTerms<Config, 2> elements[2];
  };
};

}  // namespace kj::linear
