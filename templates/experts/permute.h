// From tokens to the GEMMs' rows and back. No step takes an atomic, so every run has the same rows.
//
// Config has X and kHidden. Counts are floats in the scans, which is exact below 2^24.
#pragma once

#include "device/scan.h"
#include "epilogue/steps.h"
#include "experts/args.h"

namespace kj::experts {

using linear::kPiece;

// Among those that are held, or -1. An id comes from device memory, so it may be anything.
KJ_DEVICE int held_expert_of(const Args& args, u32 pair) {
  const u64 expert = static_cast<u64>(args.ids.at(pair)) - args.first_expert;
  return expert < static_cast<u64>(args.held_experts) ? static_cast<int>(expert) : -1;
}

template <class X>
KJ_DEVICE Vector<X, kPiece> piece_at(const void* rows, i64 offset) {
  return Vector<X, kPiece>::template load<kPiece, Reuse::normal>(static_cast<const X*>(rows) + offset);
}

// A block for each held expert.
struct Rank {
  using Args = experts::Args;
  static constexpr int kThreads = experts::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    constexpr int kOwnPairs = 8;
    const int expert = static_cast<int>(block_x());
    const u32 pairs = args.tokens * args.top_k;
    pdl_wait();
    for (u32 tile = expert * kThreads + thread_index(); tile < args.tiles;
         tile += args.held_experts * kThreads)
      args.tile_experts[tile] = -1;

    int count = 0;
    for (u32 turn = 0; turn * kThreads * kOwnPairs < pairs; ++turn) {
      const u32 first = (turn * kThreads + thread_index()) * kOwnPairs;
      bool is_ours[kOwnPairs];
      Floats<1> own{};
      KJ_UNROLL
      for (int i = 0; i < kOwnPairs; ++i) {
        is_ours[i] = first + i < pairs && held_expert_of(args, first + i) == expert;
        own[0] += is_ours[i] ? 1.0F : 0.0F;
      }
      const Scan<1> scan = block_scan<kThreads>(own, turn);
      int rank = count + static_cast<int>(scan.before[0]);
      KJ_UNROLL
      for (int i = 0; i < kOwnPairs; ++i) {
        if (is_ours[i]) args.rows[first + i] = rank++;
      }
      count += static_cast<int>(scan.total[0]);
    }
    if (thread_index() == 0) args.counts[expert] = count;
  }
};

// A block for each pair.
template <class Config>
struct Gather {
  using Args = experts::Args;
  static constexpr int kThreads = experts::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    using X = typename Config::X;
    const u32 pair = block_index();
    pdl_wait();
    const int expert = pair < args.tokens * args.top_k ? held_expert_of(args, pair) : -1;
    if (expert < 0) return;

    Floats<1> before{{thread_index() == 0 ? static_cast<float>(args.rows[pair]) : 0.0F}};
    for (int earlier = thread_index(); earlier < expert; earlier += kThreads)
      before[0] += static_cast<float>(round_up(args.counts[earlier], args.tile_rows));
    const auto row = static_cast<int>(block_scan<kThreads>(before, 0).total[0]);
    if (thread_index() == 0) {
      args.rows[pair] = row;
      if (row % args.tile_rows == 0) args.tile_experts[row / args.tile_rows] = expert;
    }
    for (int k = thread_index() * kPiece; k < Config::kHidden; k += kThreads * kPiece) {
      piece_at<X>(args.x.data, pair / args.top_k * args.x.stride + k)
          .template store<kPiece, Reuse::normal>(static_cast<X*>(args.sorted) + i64{row} * Config::kHidden +
                                                 k);
    }
  }
};

// A thread for each piece of the output.
template <class Config>
struct Combine {
  using Args = experts::Args;
  static constexpr int kThreads = experts::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    using X = typename Config::X;
    const u64 index = u64{block_index()} * kThreads + thread_index();
    const u32 token = index / (Config::kHidden / kPiece);
    const int k = index % (Config::kHidden / kPiece) * kPiece;
    pdl_wait();
    if (token >= args.tokens) return;

    Floats<kPiece> sum{};
    KJ_UNROLL_BY_4
    for (u32 pair = token * args.top_k; pair < (token + 1) * args.top_k; ++pair) {
      if (held_expert_of(args, pair) < 0) continue;
      const Floats<kPiece> row =
          piece_at<X>(args.sorted, i64{args.rows[pair]} * Config::kHidden + k).floats();
      epilogue::add(sum, row.times(args.weights[pair] * args.routed_scale));
    }
    if (args.residual.data != nullptr)
      epilogue::add(sum, piece_at<X>(args.residual.data, token * args.residual.stride + k).floats());
    Vector<X, kPiece>::round(sum).template store<kPiece, Reuse::normal>(static_cast<X*>(args.out.data) +
                                                                        token * args.out.stride + k);
  }
};

}  // namespace kj::experts
