// The Epilogue of gemm/warp_specialized.h for an aligned 16-bit output, which leaves through shared memory.
// TMA stores it while the next tile's MMAs run.
#pragma once

#include "gemm/output_ring.h"
#include "linear/epilogue.h"

namespace kj::linear {

// Of a pair of columns in a row.
template <class Config>
inline constexpr int kUserWords = epilogue::UserOperands<Config::kUserEpilogue, 2>::kWords;

// A user's tensors that are not packed take the unstaged way.
template <class Config>
class StagedEpilogue : public Epilogue<Config, /*kOnlyPartials=*/kUserWords<Config> == 0> {
 public:
  using Ring = gemm::OutputRing<Config::kStagedChunks, Config::kChunkColumns>;

  static KJ_DEVICE bool stages(const HopperArgs& args) {
    return args.rest.partials == nullptr && (kUserWords<Config> == 0 || args.rest.user.has_packed_pairs);
  }

  // A warp's 16 rows of each accumulator, from `first_row` of the tile and `pitch` apart. The whole warp must
  // call it.
  template <class WorkTile, int M, int N>
  static KJ_DEVICE void stage(const HopperArgs& all, const WorkTile& work, u32 first_row, u32 pitch,
                              const float (&acc)[M][N], Ring& ring) {
    KJ_UNROLL
    for (int m = 0; m < M; ++m) stage_rows(all, work, first_row + m * pitch, acc[m], ring);
  }

 private:
  using Layout = mma::M16N8;
  static constexpr int kColumns = Config::kBlockN / kHalves<Config>;
  // Of columns. A lane has one in every 8.
  static constexpr int kPairs = kColumns / 8;
  static constexpr int kChunkPairs = Config::kChunkColumns / 8;
  static constexpr int kPairsAhead = lesser(16 / greater(1 + kUserWords<Config>, 2), kPairs);

  struct PairTerms {
    ColumnTerms<Config, 2> columns;
    ElementTerms<Config, 2> elements[2];
  };

  template <class WorkTile, int N>
  static KJ_DEVICE void stage_rows(const HopperArgs& all, const WorkTile& work, u32 first_row,
                                   const float (&acc)[N], Ring& ring) {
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
      for (int nth = 0; nth < 2; ++nth)
        terms[pair].elements[nth].template load</*kPackedPairs=*/true>(args, tokens[nth], columns);
    };
    KJ_UNROLL
    for (int pair = 0; pair < kPairsAhead; ++pair) load(pair);

    typename Ring::Words words;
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
        ring.send(ring.fill(words), all.out, work.first_column + 8 * (pair + 1 - kChunkPairs),
                  work.first_token + first_row);
    }
  }
};

}  // namespace kj::linear

template <class Config>
inline constexpr bool kj::gemm::kStagesOutput<kj::linear::StagedEpilogue<Config>> = true;
