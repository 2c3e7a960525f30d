// The arguments of the kernels around the experts' two grouped GEMMs. The library includes this too.
//
// A pair is one token with one of its experts. The GEMMs' rows are the pairs, sorted by expert, with each
// expert's filled up to whole tiles. Nothing reads what the filling rows come to.
//   Route     each token's experts and weights, unless the call gives them
//   Rank      each pair's place among its expert's
//   Gather    its row, which gets its token's x
//   Combine   each token's weighted sum of its rows
#pragma once

#include "device/integers.h"
#include "linear/args.h"

namespace kj::experts {

inline constexpr int kThreads = 256;
inline constexpr int kTokenLanes = 32;  // of Route and Gather

// The values of kj_scoring.
enum Scoring { kSoftmax, kSigmoid };

struct Router {
  linear::Rows logits;
  const float* bias;  // or null
  int groups;
  int top_groups;
  bool renormalizes;
};

struct Args {
  u32 tokens;
  u32 top_k;
  Router router;
  IntegerTensor ids;  // of the pairs, dense
  float* weights;     // likewise
  float routed_scale;
  int first_expert;
  int held_experts;
  u32 tile_rows;
  u32 tiles;
  int* counts;  // of each held expert's pairs
  int* rows;    // of each pair: its rank, and after Gather its row. Then -1 where its expert is not held.
  linear::TokenTile* token_tiles;
  linear::Rows x;
  void* sorted;  // [rows][hidden]: x, and then the second GEMM's output
  linear::Rows residual;
  linear::Rows out;
};

}  // namespace kj::experts
