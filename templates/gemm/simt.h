// The SIMT mainloop, for every back end: each thread has an 8 x 8 outer product of f32 FMAs, so it needs no
// atom. The next step's operands wait in registers. Its Loader is that of multistage.h.
#pragma once

#include "device/tile.h"
#include "gemm/k_loop.h"

namespace kj::gemm {

template <class Config, template <class, int, int> class Loader, class Epilogue>
class Simt {
  static constexpr int kBlockK = kBf16x3Run;
  using TileA = SharedTile<f32, Config::kBlockM, kBlockK>;
  using TileB = SharedTile<f32, Config::kBlockN, kBlockK>;

 public:
  // A thread has 8 rows, and 2 runs of 4 columns.
  static constexpr int kThreads = Config::kBlockM * Config::kBlockN / 64;
  using WorkTile = Loader<Config, kBlockK, ceil_div(TileA::kPieces, kThreads)>;
  using Args = typename WorkTile::Args;

  static KJ_DEVICE void run(const Args& args) {
    if (!WorkTile::exists(args)) return pdl_wait();
    Stage& stage = shared<Stage>();
    WorkTile work(args);
    TileA::template for_each_piece<kThreads>([&](int nth, int row, int /*column*/) { work.adopt(nth, row); });
    decltype(piece_from(work.a(0, 0, 0))) a[ceil_div(TileA::kPieces, kThreads)];
    decltype(piece_from(work.b(0, 0, 0))) b[ceil_div(TileB::kPieces, kThreads)];
    const auto fetch = [&](int step) {
      TileA::template for_each_piece<kThreads>(
          [&](int nth, int /*row*/, int column) { a[nth] = piece_from(work.a(step, nth, column)); });
      TileB::template for_each_piece<kThreads>(
          [&](int nth, int row, int column) { b[nth] = piece_from(work.b(step, n_of(row), column)); });
    };

    pdl_wait();
    fetch(work.steps.begin);
    Floats<4> acc[8][2] = {};
    KJ_NO_UNROLL
    for (int step = work.steps.begin; step < work.steps.end; ++step) {
      sync_block();
      TileA::template for_each_piece<kThreads>([&](int nth, int row, int column) {
        stage.a.write(row, column, Vector<f32, 8>::round(a[nth].values()));
      });
      TileB::template for_each_piece<kThreads>([&](int nth, int row, int column) {
        stage.b.write(row, column, Vector<f32, 8>::round(b[nth].values()));
      });
      sync_block();
      if (step + 1 < work.steps.end) fetch(step + 1);
      multiply(acc, stage);
    }
    KJ_UNROLL
    for (int i = 0; i < 8; ++i)
      Epilogue::store(args, work, row_of(i), 4 * (thread_index() % kThreadsN), 4 * kThreadsN, acc[i]);
  }

 private:
  using T = typename Config::Operand;
  static constexpr int kThreadsN = Config::kBlockN / 8;
  static constexpr int kParts = Config::kBf16x3 ? 2 : 1;

  struct Stage {
    TileA a;
    TileB b;
  };

  struct Piece {
    Vector<T, 8> parts[kParts];

    KJ_DEVICE void load(const T* first) {
      KJ_UNROLL
      for (int i = 0; i < kParts; ++i) {
        parts[i] = first == nullptr ? Vector<T, 8>{}
                                    : Vector<T, 8>::template load<8, Reuse::normal>(first + i * kBf16x3Run);
      }
    }

    KJ_DEVICE Floats<8> values() const {
      Floats<8> sum = parts[0].floats();
      KJ_UNROLL
      for (int i = 0; Config::kBf16x3 && i < 8; ++i) sum[i] += parts[kParts - 1].floats()[i];
      return sum;
    }
  };

  template <class Source>
  static KJ_DEVICE Choose<kIsAddress<Source>, Piece, Source> piece_from(const Source& source) {
    if constexpr (kIsAddress<Source>) {
      Piece piece;
      piece.load(source);
      return piece;
    } else {
      return source;
    }
  }

  // Neighbouring threads read neighbouring rows of either tile, which lie in different banks.
  static KJ_DEVICE int row_of(int i) { return thread_index() / kThreadsN + i * (Config::kBlockM / 8); }
  static KJ_DEVICE int n_of(int row) {
    return row / (4 * kThreadsN) * (4 * kThreadsN) + row % kThreadsN * 4 + row / kThreadsN % 4;
  }

  static KJ_DEVICE void multiply(Floats<4> (&acc)[8][2], const Stage& stage) {
    KJ_NO_UNROLL
    for (int k = 0; k < kBlockK; k += 4) {
      Floats<4> a[8];
      KJ_UNROLL
      for (int i = 0; i < 8; ++i) a[i] = stage.a.template read<4>(row_of(i), k).floats();
      KJ_UNROLL
      for (int j = 0; j < 8; ++j) {
        const Floats<4> b = stage.b.template read<4>(thread_index() % kThreadsN + j * kThreadsN, k).floats();
        KJ_UNROLL
        for (int i = 0; i < 32; ++i)
          acc[i % 8][j / 4][j % 4] = fma(a[i % 8][i / 8], b[i / 8], acc[i % 8][j / 4][j % 4]);
      }
    }
  }
};

}  // namespace kj::gemm
