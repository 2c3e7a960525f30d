// The multistage mainloop: cp.async fills the smem stages, and two rows of warps multiply them with an atom.
// Without cp.async, the next step waits in registers while one is multiplied, so one stage is enough.
//
// Loader<Config, kBlockK, kOwnRows> is the block's one work tile, with
//   exists(args), steps         whether this block has one, and its steps of kBlockK
//   adopt(nth, row)             tells it the kOwnRows rows of A that this thread fetches
//   a(step, nth, k), b(step, n, k)    an element's address, or null for zeros
// For an operand that is not stored as the atom reads it, those two give the 8 elements from there instead: a
// piece, with values() and as<T>().
#pragma once

#include "device/cp_async.h"
#include "device/tile.h"
#include "gemm/k_loop.h"

namespace kj::gemm {

template <class Config, class Atom, template <class, int, int> class Loader, class Epilogue>
class Multistage {
  using T = typename Config::Operand;
  using Layout = typename Atom::Layout;
  static constexpr int kStepBytes = Config::kStepBytes;
  static constexpr int kWarpsN = greater(Config::kBlockN / 64, 2);
  // cp.async and the atom's loads move bytes, whatever the type.
  using TileA = SharedTile<u16, Config::kBlockM, kStepBytes / 2, /*kSwizzled=*/Atom::kHasCpAsync>;
  using TileB = SharedTile<u16, Config::kBlockN, kStepBytes / 2, /*kSwizzled=*/Atom::kHasCpAsync>;

 public:
  static constexpr int kThreads = 2 * kWarpsN * Layout::kLanes;
  using WorkTile =
      Loader<Config, kStepBytes / sizeof(T) / (Config::kBf16x3 ? 2 : 1), ceil_div(TileA::kPieces, kThreads)>;
  using Args = typename WorkTile::Args;

  static KJ_DEVICE void run(const Args& args) {
    if (!WorkTile::exists(args)) return pdl_wait();
    auto& stages = large_shared<Stages, Config::kSharedBytes>();
    WorkTile work(args);
    TileA::template for_each_piece<kThreads>([&](int nth, int row, int /*column*/) { work.adopt(nth, row); });
    Accumulators acc = {};
    if constexpr (kIsAddress<SourceA> && kIsAddress<SourceB> && !Config::kBf16x3 && Config::kStages > 2) {
      accumulate_pipelined(acc, work, stages);
    } else {
      accumulate(acc, work, stages);
    }

    constexpr int kRows = Layout::kRowsPerLane * kMmaM;
    constexpr int kRuns = kWarpN / Layout::kRunSpan;
    const auto take_row = [&](int row, Floats<4>(&runs)[kRuns]) {
      const float* values = acc[row / Layout::kRowsPerLane];
      KJ_UNROLL
      for (int run = 0; run < kRuns; ++run)
        runs[run] =
            Layout::run(values + Layout::values_in(run * Layout::kRunSpan), row % Layout::kRowsPerLane);
      return first_row() + Layout::row(row);
    };
    if constexpr (kTakesAllRows<Epilogue>) {
      Epilogue::template store_rows<kRows, kRuns>(args, work, {Layout::warp() / kWarpsN, 2},
                                                  first_column() + Layout::run_column(), Layout::kRunSpan,
                                                  take_row);
    } else {
      KJ_UNROLL
      for (int i = 0; i < kRows; ++i) {
        Floats<4> runs[kRuns];
        const int row = take_row(i, runs);
        Epilogue::store(args, work, row, first_column() + Layout::run_column(), Layout::kRunSpan, runs);
      }
    }
  }

 private:
  static constexpr int kAhead = greater(Config::kStages - 1, 1);
  static constexpr int kWarpM = Config::kBlockM / 2;
  static constexpr int kWarpN = Config::kBlockN / kWarpsN;
  static constexpr int kMmaM = kWarpM / Layout::kRows;
  static constexpr int kPassBytes = 64;  // of K, whose fragments of A are in registers together
  static constexpr int kSlices = kPassBytes / Atom::kKBytes;
  using Accumulators = float[kMmaM][Layout::values_in(kWarpN)];

  struct Stage {
    TileA a;
    TileB b;
  };
  struct Stages {
    Stage ring[Config::kStages];

    KJ_DEVICE Stage& of(u32 step) { return ring[step % Config::kStages]; }
  };

  // The 16 bytes at an address, as a piece.
  struct Loaded {
    Vector<T, 16 / sizeof(T)> bytes;

    Loaded() = default;
    KJ_DEVICE Loaded(const T* address) : bytes{} {  // NOLINT(google-explicit-constructor)
      if (address != nullptr) load_words<16, Reuse::normal>(bytes.words, address);
    }

    template <class Same>
    KJ_DEVICE auto as() const {
      return bytes;
    }
  };
  template <class Source>
  using Fetched = Choose<kIsAddress<Source> && !Atom::kHasCpAsync, Loaded, Source>;
  static WorkTile& any_work();
  using SourceA = Fetched<decltype(any_work().a(0, 0, 0))>;
  using SourceB = Fetched<decltype(any_work().b(0, 0, 0))>;

  // An address goes by cp.async. A piece waits in registers while a step is multiplied, and is then
  // converted.
  template <class Source, class Tile>
  struct Transfer {
    Source pieces[ceil_div(Tile::kPieces, kThreads)] = {};

    KJ_DEVICE void start(int nth, void* destination, const Source& source) {
      if constexpr (kIsAddress<Source>) {
        cp_async<16>(destination, source, source != nullptr);
      } else {
        pieces[nth] = source;
      }
    }

    KJ_DEVICE void land(Tile& tile) const {
      if constexpr (!kIsAddress<Source>) {
        Tile::template for_each_piece<kThreads>([&](int nth, int row, int column) {
          const auto operand = pieces[nth].template as<T>();
          tile.write(
              row, column,
              Vector<u16, 8>{{operand.words[0], operand.words[1], operand.words[2], operand.words[3]}});
        });
      }
    }
  };

  static KJ_DEVICE int first_row() { return Layout::warp() / kWarpsN * kWarpM; }
  static KJ_DEVICE int first_column() { return Layout::warp() % kWarpsN * kWarpN; }

  static KJ_DEVICE void accumulate(Accumulators& total, const WorkTile& work, Stages& stages) {
    Transfer<SourceA, TileA> a;
    Transfer<SourceB, TileB> b;
    const auto request = [&](int step) {
      Stage& stage = stages.of(step);
      if (step < work.steps.end) {
        TileA::template for_each_piece<kThreads>([&](int nth, int row, int column) {
          a.start(nth, stage.a.address(row, column), work.a(step, nth, column * 2 / sizeof(T)));
        });
        TileB::template for_each_piece<kThreads>([&](int nth, int row, int column) {
          b.start(nth, stage.b.address(row, column), work.b(step, row, column * 2 / sizeof(T)));
        });
      }
      cp_async_commit();
      if constexpr (!Atom::kHasCpAsync) pin_loads();
    };
    const auto land = [&](int step) {
      if (step >= work.steps.end) return;
      a.land(stages.of(step).a);
      b.land(stages.of(step).b);
    };

    pdl_wait();
    KJ_NO_UNROLL
    for (int ahead = 0; ahead < kAhead; ++ahead) {
      request(work.steps.begin + ahead);
      land(work.steps.begin + ahead);
    }
    Accumulators recent = {};
    KJ_NO_UNROLL
    for (int step = work.steps.begin; step < work.steps.end; ++step) {
      cp_async_wait<kAhead - 1>();
      sync_block();
      request(step + kAhead);
      KJ_UNROLL
      for (int k = 0; k < kStepBytes / 2; k += kPassBytes / 2)
        multiply(Config::kBf16x3 ? recent : total, stages.of(step), k);
      if constexpr (Config::kStages == 1) sync_block();
      land(step + kAhead);
      if (Config::kBf16x3 && (step % kStepsPerPromotion == 0 || step + 1 == work.steps.end)) {
        KJ_UNROLL
        for (int m = 0; m < kMmaM; ++m) promote(total[m], recent[m]);
      }
    }
  }

  // A warp's operands for one instruction's K.
  struct Slice {
    typename Atom::Fragment a[kMmaM];
    typename Atom::Fragment b[kWarpN / Atom::kN];

    KJ_DEVICE void load(const Stage& stage, int slice) {
      const int k = slice * Atom::kKBytes / 2;
      KJ_UNROLL
      for (int m = 0; m < kMmaM; ++m) Atom::load_a(a[m], stage.a, first_row() + m * Layout::kRows, k);
      KJ_UNROLL
      for (int n = 0; n < kWarpN; n += Atom::kN)
        Atom::load_b(b[n / Atom::kN], stage.b, first_column() + n, k);
    }

    KJ_DEVICE void add_to(Accumulators& acc) const {
      KJ_UNROLL
      for (int n = 0; n < kWarpN; n += Atom::kN) {
        KJ_UNROLL
        for (int m = 0; m < kMmaM; ++m) Atom::mma(acc[m] + Layout::values_in(n), a[m].words, b[n / Atom::kN]);
      }
    }
  };

  // A block's warps move in step, so nothing else would hide their loads. Each slice's MMAs cover the next
  // slice's loads, across the barrier too, and a share of a later step's copies.
  static KJ_DEVICE void accumulate_pipelined(Accumulators& acc, const WorkTile& work, Stages& stages) {
    constexpr int kInStep = kStepBytes / Atom::kKBytes;
    const auto request = [&](int step, int slice) {
      Stage& stage = stages.of(step);
      const auto copy = [&](void* to, const T* from) {
        cp_async<16>(to, from, step < work.steps.end && from != nullptr);
      };
      TileA::template for_each_piece<kThreads>([&](int nth, int row, int column) {
        if (nth % kInStep == slice)
          copy(stage.a.address(row, column), work.a(step, nth, column * 2 / sizeof(T)));
      });
      TileB::template for_each_piece<kThreads>([&](int nth, int row, int column) {
        if (nth % kInStep == slice)
          copy(stage.b.address(row, column), work.b(step, row, column * 2 / sizeof(T)));
      });
      if (slice == kInStep - 1) cp_async_commit();
    };

    pdl_wait();
    KJ_NO_UNROLL
    for (int ahead = 0; ahead < kAhead; ++ahead) {
      KJ_UNROLL
      for (int slice = 0; slice < kInStep; ++slice) request(work.steps.begin + ahead, slice);
    }
    // A step's last slice is multiplied in the next turn of the loop, or ptxas would move it above the
    // barrier.
    Slice slices[2] = {};
    KJ_NO_UNROLL
    for (int step = work.steps.begin; step < work.steps.end; ++step) {
      cp_async_wait<kAhead - 1>();
      sync_block();
      KJ_UNROLL
      for (int slice = 0; slice < kInStep; ++slice) {
        slices[slice % 2].load(stages.of(step), slice);
        request(step + kAhead, slice);
        slices[1 - slice % 2].add_to(acc);
      }
    }
    slices[1].add_to(acc);
    cp_async_wait<0>();
  }

  static KJ_DEVICE void multiply(Accumulators& acc, const Stage& stage, int k) {
    constexpr int kSliceK = Atom::kKBytes / 2;
    typename Atom::Fragment a[kSlices][kMmaM];
    KJ_UNROLL
    for (int i = 0; i < kSlices * kMmaM; ++i)
      Atom::load_a(a[i / kMmaM][i % kMmaM], stage.a, first_row() + i % kMmaM * Layout::kRows,
                   k + i / kMmaM * kSliceK);
    KJ_UNROLL
    for (int n = 0; n < kWarpN; n += Atom::kN) {
      typename Atom::Fragment b[kSlices];
      KJ_UNROLL
      for (int slice = 0; slice < kSlices; ++slice)
        Atom::load_b(b[slice], stage.b, first_column() + n, k + slice * kSliceK);
      for_each_mma<Config::kBf16x3, kSlices>([&](int of_a, int of_b) {
        KJ_UNROLL
        for (int m = 0; m < kMmaM; ++m) Atom::mma(acc[m] + Layout::values_in(n), a[of_a][m].words, b[of_b]);
      });
    }
  }
};

}  // namespace kj::gemm
