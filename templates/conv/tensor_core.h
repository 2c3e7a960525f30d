// `tensor_core`: the product on each warp's tensor cores, from a ring of tiles that copies fill.
#pragma once

#include "conv/block.h"
#include "device/matrix.h"

namespace kj::conv {

template <class Config>
class TensorCore {
 public:
  using Args = GemmArgs;
  static constexpr int kThreads = 4 * kWarpSize;  // two by two

  static KJ_DEVICE void run(const Args& args) {
    if (block_index() >= args.work_tiles) return pdl_wait();
    auto& ring = large_shared<Tiles[Config::kStages], Config::kSharedBytes>();
    Block<Config, kChunkBytes / Operand<Config>::kChannelBytes, ceil_div(Left::kPieces, kThreads)> block(
        args);
    Left::template for_each_piece<kThreads>([&](int nth, int row, int /*column*/) { block.adopt(nth, row); });
    const auto request = [&](int step) {
      Tiles& tiles = ring[step % Config::kStages];
      if (step < block.steps.end) {
        Left::template for_each_piece<kThreads>([&](int nth, int row, int column) {
          cp_async(&tiles.left.at[row][column], block.input(step, nth, column * 2 / sizeof(T)));
        });
        Right::template for_each_piece<kThreads>([&](int /*nth*/, int row, int column) {
          cp_async(&tiles.right.at[row][column], block.weight(step, row, column * 2 / sizeof(T)));
        });
      }
      cp_async_commit();
    };

    pdl_wait();
    KJ_NO_UNROLL
    for (int ahead = 0; ahead + 1 < Config::kStages; ++ahead) request(block.steps.begin + ahead);
    float sums[kFragments][kSums] = {};
    float promoted[kFragments][kSums] = {};
    KJ_NO_UNROLL
    for (int step = block.steps.begin; step < block.steps.end; ++step) {
      cp_async_wait<Config::kStages - 2>();
      sync_block();
      request(step + Config::kStages - 1);
      multiply(sums, ring[step % Config::kStages]);
      if (Config::kBf16x3 && (step % kStepsPerPromotion == 0 || step + 1 == block.steps.end)) {
        KJ_UNROLL
        for (int i = 0; i < kFragments; ++i) move_sums(promoted[i], sums[i]);
      }
    }

    KJ_UNROLL
    for (int i = 0; i < 2 * kFragments; ++i) {
      Floats<4> runs[kSums / 8];
      const float* own = Config::kBf16x3 ? promoted[i / 2] : sums[i / 2];
      KJ_UNROLL
      for (int run = 0; run < kSums / 8; ++run) runs[run] = run_of(own + 8 * run, own + 8 * run + 4, i % 2);
      block.store(first_row() + fragment_row(i), first_column() + run_column(), 16, runs);
    }
  }

 private:
  using T = typename Config::Operand;
  static constexpr int kChunkBytes = 64;
  static constexpr int kFragments = Config::kBlockM / 2 / kFragmentRows;
  static constexpr int kSums = Config::kBlockN / 4;
  // Copies and loads of matrices move bytes, whatever the type.
  using Left = SharedTile<u16, Config::kBlockM, kChunkBytes / 2>;
  using Right = SharedTile<u16, Config::kBlockN, kChunkBytes / 2>;

  struct Tiles {
    Left left;
    Right right;
  };

  static KJ_DEVICE int first_row() { return warp_index() / 2 * (Config::kBlockM / 2); }
  static KJ_DEVICE int first_column() { return warp_index() % 2 * (Config::kBlockN / 2); }

  static KJ_DEVICE void multiply(float (&sums)[kFragments][kSums], const Tiles& tiles) {
    u32 left[kChunkBytes / 32][kFragments][4];
    KJ_UNROLL
    for (int i = 0; i < kChunkBytes / 32 * kFragments; ++i) {
      auto& words = left[i / kFragments][i % kFragments];
      load_left(words, tiles.left.at, first_row() + i % kFragments * kFragmentRows, i / kFragments * 16);
      round_for_product<T>(words);
    }
    KJ_UNROLL
    for (int sum = 0; sum < kSums; sum += 8) {
      u32 right[kChunkBytes / 32][4];
      KJ_UNROLL
      for (int i = 0; i < kChunkBytes / 32; ++i) {
        load_right(right[i], tiles.right.at, first_column() + 2 * sum, i * 16);
        round_for_product<T>(right[i]);
      }
      for_each_pairing<Config::kBf16x3, kChunkBytes / 32>([&](int a, int b) {
        KJ_UNROLL
        for (int i = 0; i < 2 * kFragments; ++i)
          multiply_add<T>(sums[i / 2] + sum + i % 2 * 4, left[a][i / 2], right[b] + i % 2 * 2);
      });
    }
  }
};

}  // namespace kj::conv
