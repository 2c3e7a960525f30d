// `portable`: the product as plain f32 arithmetic. The next step's operands wait in registers.
#pragma once

#include "conv/block.h"

namespace kj::conv {

template <class Config>
class Portable {
 public:
  using Args = GemmArgs;
  // A thread has 8 rows, and 2 runs of 4 columns.
  static constexpr int kThreads = Config::kBlockM * Config::kBlockN / 64;

  static KJ_DEVICE void run(const Args& args) {
    if (block_index() >= args.work_tiles) return pdl_wait();
    Tiles& tiles = shared<Tiles>();
    Block<Config, kChunk, kPiecesOf<Left>> block(args);
    Left::template for_each_piece<kThreads>([&](int nth, int row, int /*column*/) { block.adopt(nth, row); });
    Piece left[kPiecesOf<Left>];
    Piece right[kPiecesOf<Right>];
    const auto fetch = [&](int step) {
      Left::template for_each_piece<kThreads>(
          [&](int nth, int /*row*/, int column) { left[nth].load(block.input(step, nth, column)); });
      Right::template for_each_piece<kThreads>([&](int nth, int row, int column) {
        right[nth].load(block.weight(step, channel_of(row), column));
      });
    };

    pdl_wait();
    fetch(block.steps.begin);
    Floats<4> sums[8][2] = {};
    KJ_NO_UNROLL
    for (int step = block.steps.begin; step < block.steps.end; ++step) {
      sync_block();
      Left::template for_each_piece<kThreads>(
          [&](int nth, int row, int column) { tiles.left.write(row, column, left[nth].value()); });
      Right::template for_each_piece<kThreads>(
          [&](int nth, int row, int column) { tiles.right.write(row, column, right[nth].value()); });
      sync_block();
      if (step + 1 < block.steps.end) fetch(step + 1);
      multiply(sums, tiles);
    }
    KJ_UNROLL
    for (int i = 0; i < 8; ++i) block.store(row_of(i), 4 * (thread_index() % kAcross), 4 * kAcross, sums[i]);
  }

 private:
  using T = typename Config::Operand;
  static constexpr int kChunk = kBf16x3Run;
  static constexpr int kAcross = Config::kBlockN / 8;  // threads
  using Left = SharedTile<f32, Config::kBlockM, kChunk>;
  using Right = SharedTile<f32, Config::kBlockN, kChunk>;
  template <class Of>
  static constexpr int kPiecesOf = ceil_div(Of::kPieces, kThreads);

  struct Tiles {
    Left left;
    Right right;
  };

  struct Piece {
    Vector<T, 8> parts[Operand<Config>::kParts];

    KJ_DEVICE void load(const T* first) {
      KJ_UNROLL
      for (int i = 0; i < Operand<Config>::kParts; ++i) {
        parts[i] = first == nullptr ? Vector<T, 8>{}
                                    : Vector<T, 8>::template load<8, Reuse::normal>(first + i * kBf16x3Run);
      }
    }

    KJ_DEVICE Vector<f32, 8> value() const {
      Floats<8> sum = parts[0].floats();
      if constexpr (Config::kBf16x3) add_multiple(sum, 1, parts[1].floats());
      return Vector<f32, 8>::round(sum);
    }
  };

  // Neighbouring threads read neighbouring rows of either tile, which lie in different banks.
  static KJ_DEVICE int row_of(int i) { return thread_index() / kAcross + i * (Config::kBlockM / 8); }
  static KJ_DEVICE int channel_of(int row) {
    return row / (4 * kAcross) * (4 * kAcross) + row % kAcross * 4 + row / kAcross % 4;
  }

  static KJ_DEVICE void multiply(Floats<4> (&sums)[8][2], const Tiles& tiles) {
    KJ_NO_UNROLL
    for (int depth = 0; depth < kChunk; depth += 4) {
      Floats<4> rows[8];
      KJ_UNROLL
      for (int i = 0; i < 8; ++i) rows[i] = tiles.left.template read<4>(row_of(i), depth).floats();
      KJ_UNROLL
      for (int j = 0; j < 8; ++j) {
        const Floats<4> column =
            tiles.right.template read<4>(thread_index() % kAcross + j * kAcross, depth).floats();
        KJ_UNROLL
        for (int i = 0; i < 32; ++i)
          sums[i % 8][j / 4][j % 4] = fma(rows[i % 8][i / 8], column[i / 8], sums[i % 8][j / 4][j % 4]);
      }
    }
  }
};

}  // namespace kj::conv
