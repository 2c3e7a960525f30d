// From tokens to the GEMMs' rows and back. No step takes an atomic, so every run has the same rows.
//
// Config has X and kHidden. Counts are floats in the scans, which is exact below 2^24.
#pragma once

#include "device/reduce.h"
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
    constexpr int kOwnPairs = 16;
    const int expert = static_cast<int>(block_x());
    const u32 pairs = args.tokens * args.top_k;
    pdl_wait();
    for (u32 tile = expert * kThreads + thread_index(); tile < args.tiles;
         tile += args.held_experts * kThreads)
      args.token_tiles[tile] = {-1, 0};

    int count = 0;
    for (u32 turn = 0; turn * kThreads * kOwnPairs < pairs; ++turn) {
      const u32 first = (turn * kThreads + thread_index()) * kOwnPairs;
      bool is_ours[kOwnPairs] = {};
      Floats<1> own{};
      KJ_UNROLL
      for (int i = 0; first < pairs && i < kOwnPairs; ++i) {
        is_ours[i] = held_expert_of(args, lesser(first + i, pairs - 1)) == expert && first + i < pairs;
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

// kTokenLanes lanes for each pair.
template <class Config>
struct Gather {
  using Args = experts::Args;
  static constexpr int kThreads = experts::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    const u32 pair = block_index() * (kThreads / kTokenLanes) + thread_index() / kTokenLanes;
    const int lane = thread_index() % kTokenLanes;
    const bool exists = pair < args.tokens * args.top_k;
    pdl_wait();
    const int expert = exists ? held_expert_of(args, pair) : -1;
    const int rank = expert >= 0 && lane == 0 ? args.rows[pair] : 0;
    const int count = expert >= 0 ? args.counts[expert] : 0;
    float before = 0;
    KJ_UNROLL_BY_4
    for (int earlier = lane; earlier < expert; earlier += kTokenLanes)
      before += static_cast<float>(round_up(args.counts[earlier], args.tile_rows));
    const auto row = static_cast<int>(lane_sum<kTokenLanes>(before + static_cast<float>(rank)));
    if (exists && lane == 0) args.rows[pair] = expert < 0 ? -1 : row;
    if (expert < 0) return;
    if (lane == 0 && row % args.tile_rows == 0)
      args.token_tiles[row / args.tile_rows] = {expert, lesser<int>(count - rank, args.tile_rows)};
    copy_row(args, pair / args.top_k, row, lane);
  }

 private:
  using X = typename Config::X;

  static KJ_DEVICE void copy_row(const Args& args, u32 token, int row, int lane) {
    constexpr int kStride = kTokenLanes * kPiece;
    constexpr int kAtOnce = lesser(ceil_div(Config::kHidden, kStride), 8);
    KJ_NO_UNROLL
    for (int first = lane * kPiece; first < Config::kHidden; first += kAtOnce * kStride) {
      Vector<X, kPiece> pieces[kAtOnce];
      KJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        pieces[i] = piece_at<X>(
            args.x.data, token * args.x.stride + lesser(first + i * kStride, Config::kHidden - kPiece));
      KJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (const int k = first + i * kStride; k < Config::kHidden)
          pieces[i].template store<kPiece, Reuse::normal>(static_cast<X*>(args.sorted) +
                                                          i64{row} * Config::kHidden + k);
      }
    }
  }
};

// A thread for each piece of the output. All but the GEMM's rows were complete before the kernel ahead of
// this one began, so they are read ahead of the wait.
template <class Config>
struct Combine {
  using Args = experts::Args;
  static constexpr int kThreads = experts::kThreads;
  static constexpr int kAtOnce = 8;  // the pairs whose loads a thread has in flight

  static KJ_DEVICE void run(const Args& args) {
    using X = typename Config::X;
    const u64 index = u64{block_index()} * kThreads + thread_index();
    const u32 token = index / (Config::kHidden / kPiece);
    const int k = index % (Config::kHidden / kPiece) * kPiece;
    if (token >= args.tokens) return pdl_wait();

    Floats<kPiece> sum{};
    Vector<X, kPiece> residual{};
    if (args.residual.data != nullptr)
      residual = piece_at<X>(args.residual.data, token * args.residual.stride + k);
    KJ_NO_UNROLL
    for (u32 first = 0; first < args.top_k; first += kAtOnce) {
      int rows[kAtOnce];
      float weights[kAtOnce];
      KJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 pair = token * args.top_k + lesser(first + i, args.top_k - 1);
        rows[i] = first + i < args.top_k ? args.rows[pair] : -1;
        weights[i] = args.weights[pair] * args.routed_scale;
      }
      pdl_wait();
      Vector<X, kPiece> pieces[kAtOnce] = {};
      KJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (rows[i] >= 0) pieces[i] = piece_at<X>(args.sorted, i64{rows[i]} * Config::kHidden + k);
      }
      KJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        epilogue::add(sum, pieces[i].floats().times(rows[i] >= 0 ? weights[i] : 0.0F));
    }
    epilogue::add(sum, residual.floats());
    Vector<X, kPiece>::round(sum).template store<kPiece, Reuse::normal>(static_cast<X*>(args.out.data) +
                                                                        token * args.out.stride + k);
  }
};

}  // namespace kj::experts
