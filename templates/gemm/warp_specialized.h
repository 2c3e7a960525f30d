// Hopper's persistent mainloop: two producer threads fill a pipeline each by TMA, one with A and one with B,
// and one or two consumer warpgroups multiply.
//
// One stage of A may serve several steps, as a convolution's halo serves every tap. Its Loader has
//   kARows, kAStages, kStepsPerA        A's stages
//   a_row(mma, step), kAPitch, kAMmaPitch   where in one an MMA's rows start, and how far apart its groups of
//                                       8 rows, and two MMAs of a consumer, lie
//   prefetch(args), for_each_tile(args, visit)    the block's WorkTiles, each with its `a_steps`
//   load_a, load_b                      start a stage's TMA
// and whatever it changes of LoaderDefaults.
//
// An Epilogue with kStagedChunks takes whole accumulators through stage(), whenever stages(args).
#pragma once

#include "device/cluster.h"
#include "device/tma.h"
#include "gemm/k_loop.h"
#include "gemm/output_ring.h"

namespace kj::gemm {

struct LoaderDefaults {
  // The blocks of a cluster that have the same A, or the same B. Each load then fills its part of a stage in
  // all of them.
  static constexpr int kBlocksOfA = 1;
  static constexpr int kBlocksOfB = 1;
  // No kernel just before writes B, so it is fetched before the PDL wait.
  static constexpr bool kConstantB = false;
  // A load fills only filled_a_rows(args) rows of a stage.
  static constexpr bool kPartialA = false;
  // Each MMA's 64 rows of a stage are steps of K, and its 128 bytes run along M. Only for 16 bits.
  static constexpr bool kMMajorA = false;
  // If not 0, the accumulators go into plain f32 sums after so many of A's steps.
  static constexpr int kStepsPerPromotion = 0;
  // If not 0, they do so a part of the tile at a time, times row_scale and the half_scale of their half of
  // the columns. It divides every tile's steps.
  static constexpr int kStepsPerScale = 0;

  // Whether a tile has no use for this row of A, and those after it.
  template <class WorkTile>
  static KJ_DEVICE bool is_padding(const WorkTile& /*work*/, int /*row*/) {
    return false;
  }
};

template <class Config, class Atom, class Loader, class Epilogue>
class WarpSpecialized {
  static constexpr int kConsumers = Config::kBlockM > Atom::kM ? 2 : 1;
  static constexpr int kConsumerWarps = kConsumers * kWarpgroupWarps;

 public:
  using Args = typename Loader::Args;
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupSize;
  static constexpr int kBlocksPerSm = 1;
  static constexpr int kBlocks = Loader::kBlocksOfA * Loader::kBlocksOfB;

  static KJ_DEVICE void run(const Args& args) {
    auto& storage = large_shared<Storage, Config::kSharedBytes>();
    if (wave_index() == 0) storage.a_pipeline.init_by_warp(Loader::kBlocksOfA * kConsumerWarps);
    if (wave_index() == 1) storage.b_pipeline.init_by_warp(Loader::kBlocksOfB * kConsumerWarps);
    if (thread_index() == 2 * kWaveSize) Loader::prefetch(args);
    fence_mbarrier_init();
    sync_block();
    if constexpr (kBlocks > 1) {
      cluster_arrive();
      cluster_wait();
    }
    if constexpr (!Loader::kConstantB) pdl_wait();

    const int warpgroup = uniform(thread_index() / kWarpgroupSize);
    if (warpgroup == 0) {
      set_max_registers<kConsumers, true>();
      const int warp = uniform(wave_index());
      if (warp == 0 && elect_one()) produce_a(args, storage);
      if (warp == 1 && elect_one()) produce_b(args, storage);
    } else {
      set_max_registers<kConsumers, false>();
      if constexpr (Loader::kConstantB) pdl_wait();
      Consumer(args, storage, warpgroup - 1).run();
    }
  }

 private:
  using T = typename Config::Operand;
  using Layout = typename Atom::Layout;
  using WorkTile = typename Loader::WorkTile;
  static constexpr int kStepsPerA = Loader::kStepsPerA;

  static constexpr bool kStagesOutput = Epilogue::kStagedChunks != 0;

  struct Storage {
    SwizzledTile<T, Loader::kARows> a[Loader::kAStages];
    SwizzledTile<T, Config::kBlockN> b[Config::kStages];
    Choose<kStagesOutput, OutputChunk[kConsumerWarps][greater(Epilogue::kStagedChunks, 1)], none> out;
    Pipeline<Loader::kAStages> a_pipeline;
    Pipeline<Config::kStages> b_pipeline;
  };

  template <int kSharers, int kStepsPerAStep, class Tile, int kStages, class Load>
  static KJ_DEVICE void produce(const Args& args, Tile (&tiles)[kStages], Pipeline<kStages>& pipeline,
                                Load load, u32 bytes = sizeof(Tile::at)) {
    PipelineState<kStages> state;
    Loader::for_each_tile(args, [&](const WorkTile& work) {
      KJ_NO_UNROLL
      for (int step = work.a_steps.begin * kStepsPerAStep; step < work.a_steps.end * kStepsPerAStep;
           ++step, state.advance()) {
        Mbarrier& full = pipeline.wait_empty(state);
        full.arrive_expect_tx(bytes);
        load(&tiles[state.stage], full, work, step);
      }
    });
    // A block must outlive the other blocks' arrivals at its barriers.
    for (int stage = 0; kSharers > 1 && stage < kStages; ++stage, state.advance()) pipeline.wait_empty(state);
  }

  static KJ_DEVICE void produce_a(const Args& args, Storage& storage) {
    if constexpr (Loader::kConstantB) pdl_wait();
    u32 rows = Loader::kARows;
    if constexpr (Loader::kPartialA) rows = Loader::filled_a_rows(args);
    produce<Loader::kBlocksOfA, 1>(
        args, storage.a, storage.a_pipeline,
        [&](auto* to, Mbarrier& full, const WorkTile& work, int step) {
          Loader::load_a(to, full, args, work, step);
        },
        rows * sizeof storage.a[0].at[0]);
  }

  static KJ_DEVICE void produce_b(const Args& args, Storage& storage) {
    produce<Loader::kBlocksOfB, kStepsPerA>(args, storage.b, storage.b_pipeline,
                                            [&](auto* to, Mbarrier& full, const WorkTile& work, int step) {
                                              Loader::load_b(to, full, args, work, step);
                                            });
  }

  class Consumer {
   public:
    KJ_DEVICE Consumer(const Args& args, Storage& storage, int index)
        : args_(args), storage_(storage), first_mma_(index * kMmaM), ring_(own_chunks(storage)) {}

    KJ_DEVICE void run() {
      Loader::for_each_tile(args_, [&](const WorkTile& work) {
        if (Loader::is_padding(work, first_mma_ * Atom::kM)) return sit_out(work);
        if constexpr (Loader::kStepsPerScale != 0) {
          Accumulators promoted = {};
          multiply_scaled(promoted, work);
          store(work, promoted);
        } else if constexpr (constexpr int kAtOnce = Loader::kStepsPerPromotion; kAtOnce != 0) {
          Accumulators promoted = {};
          KJ_NO_UNROLL
          for (int step = work.a_steps.begin; step < work.a_steps.end; step += kAtOnce) {
            multiply(lesser(work.a_steps.end - step, kAtOnce));
            KJ_UNROLL
            for (int m = 0; m < kMmaM; ++m) promote(promoted[m], acc_[m]);
          }
          store(work, promoted);
        } else {
          multiply(work.a_steps.end - work.a_steps.begin);
          store(work, acc_);
        }
      });
      if constexpr (kStagesOutput) ring_.drain();
    }

   private:
    static constexpr int kMmaM = Config::kBlockM / kConsumers / Atom::kM;
    static constexpr int kValues = Layout::values_in(Config::kBlockN);
    static constexpr int kRowBytes = sizeof(Storage::a[0].at[0]);
    using Accumulators = float[kMmaM][kValues];
    // Under kStepsPerScale a tile goes in parts, so that a large tile needs only one small second
    // accumulator.
    static constexpr int kPartsN = Config::kBlockN > 192 ? 2 : 1;
    static constexpr int kPartValues = kValues / kPartsN;

    struct StepScales {
      float of_rows[kMmaM][Layout::kRowsPerLane];
      float of_halves[2];
    };

    static KJ_DEVICE OutputChunk* own_chunks(Storage& storage) {
      if constexpr (kStagesOutput) return storage.out[wave_index() - kWarpgroupWarps];
      return nullptr;
    }

    // Hands back each stage unread.
    KJ_DEVICE void sit_out(const WorkTile& work) {
      KJ_NO_UNROLL
      for (int step = work.a_steps.begin; kStepsPerA == 1 && step < work.a_steps.end; ++step) {
        storage_.a_pipeline.wait_full(a_state_);
        storage_.b_pipeline.wait_full(b_state_);
        release(a_state_, b_state_);
      }
    }

    // One consumer's MMAs run while the other scales its sums.
    KJ_DEVICE void multiply_scaled(Accumulators& promoted, const WorkTile& work) {
      constexpr int kAtOnce = Loader::kStepsPerScale;
      constexpr int kParts = kMmaM * kPartsN;
      StepScales next = scales_of(work, work.a_steps.begin);
      KJ_NO_UNROLL
      for (int step = work.a_steps.begin; step < work.a_steps.end; step += kAtOnce) {
        const StepScales scales = next;
        KJ_UNROLL
        for (int part = 0; part < kParts; ++part) {
          const int m = part / kPartsN;
          const int first = part % kPartsN * kPartValues;
          auto state = b_state_;  // A has as many stages
          Atom::fence_operand(part_);
          KJ_UNROLL
          for (int nth = 0; nth < kAtOnce; ++nth, state.advance()) {
            if (part == 0) storage_.a_pipeline.wait_full(state);
            if (part == 0) storage_.b_pipeline.wait_full(state);
            issue_part(state.stage, m, Layout::columns_in(first), nth != 0);
          }
          if (part == 0) next = scales_of(work, lesser(step + kAtOnce, work.a_steps.end - 1));
          if (kAtOnce == 2 && part + 1 == kParts) {
            Atom::template wait<1>();
            release(a_state_, b_state_);
          }
          Atom::template wait<0>();
          Atom::fence_operand(part_);
          if (part + 1 == kParts) release(a_state_, b_state_);
          KJ_UNROLL
          for (int i = first; i < first + kPartValues; ++i) {
            const float scale = scales.of_rows[m][Layout::row_of(i)] * scales.of_halves[i / (kValues / 2)];
            promoted[m][i] = fma(part_[i - first], scale, promoted[m][i]);
          }
        }
      }
    }

    KJ_DEVICE StepScales scales_of(const WorkTile& work, int step) const {
      StepScales scales{{},
                        {Loader::half_scale(args_, work, step, 0), Loader::half_scale(args_, work, step, 1)}};
      KJ_UNROLL
      for (int i = 0; i < kMmaM * Layout::kRowsPerLane; ++i) {
        const int m = i / Layout::kRowsPerLane;
        const int nth = i % Layout::kRowsPerLane;
        scales.of_rows[m][nth] =
            Loader::row_scale(args_, work, step, (first_mma_ + m) * Atom::kM + Atom::row(nth));
      }
      return scales;
    }

    KJ_DEVICE void issue_part(u32 stage, int m, int first_column, bool continues) {
      const typename Atom::Descriptor a(storage_.a[stage].at[Loader::a_row(first_mma_ + m, 0)]);
      const typename Atom::Descriptor b(storage_.b[stage].at[first_column]);
      Atom::fence();
      KJ_UNROLL
      for (int byte = 0; byte < kRowBytes; byte += Atom::kKBytes)
        Atom::mma_ss(part_, a + byte, b + byte, continues || byte != 0);
      Atom::commit();
    }

    // Each step's stages are released while the next step's MMAs run.
    KJ_DEVICE void multiply(int a_steps) {
      auto oldest_a = a_state_;
      auto oldest_b = b_state_;
      KJ_NO_UNROLL
      for (int a_step = 0; a_step < a_steps; ++a_step, a_state_.advance()) {
        storage_.a_pipeline.wait_full(a_state_);
        KJ_UNROLL
        for (int step = 0; step < kStepsPerA; ++step, b_state_.advance()) {
          storage_.b_pipeline.wait_full(b_state_);
          const bool first = a_step == 0 && step == 0;
          issue(step, first);
          Atom::template wait<1>();
          if (!first) storage_.b_pipeline.template release_in_cluster<Loader::kBlocksOfB>(oldest_b);
          if (!first && step == 0)
            storage_.a_pipeline.template release_in_cluster<Loader::kBlocksOfA>(oldest_a);
        }
      }
      Atom::template wait<0>();
      release(oldest_a, oldest_b);
      KJ_UNROLL
      for (int m = 0; m < kMmaM; ++m) Atom::fence_operand(acc_[m]);
    }

    KJ_DEVICE void release(PipelineState<Loader::kAStages>& a, PipelineState<Config::kStages>& b) {
      storage_.b_pipeline.template release_in_cluster<Loader::kBlocksOfB>(b);
      storage_.a_pipeline.template release_in_cluster<Loader::kBlocksOfA>(a);
    }

    KJ_DEVICE void issue(int step, bool first) {
      const typename Atom::Descriptor a(storage_.a[a_state_.stage].at[Loader::a_row(first_mma_, step)], 16,
                                        Loader::kAPitch);
      const typename Atom::Descriptor b(&storage_.b[b_state_.stage]);
      constexpr int kSliceBytes = Loader::kMMajorA ? Atom::kKBytes / sizeof(T) * kRowBytes : Atom::kKBytes;
      Atom::fence();
      for_each_mma<Config::kBf16x3, kRowBytes / Atom::kKBytes>([&](int of_a, int of_b) {
        KJ_UNROLL
        for (int m = 0; m < kMmaM; ++m) {
          Atom::template mma_ss<Loader::kMMajorA>(
              acc_[m], a + (m * Loader::kAMmaPitch * kRowBytes + of_a * kSliceBytes),
              b + of_b * Atom::kKBytes, !first || of_a + of_b != 0);
        }
      });
      Atom::commit();
    }

    KJ_DEVICE void store(const WorkTile& work, const Accumulators& acc) {
      if constexpr (kStagesOutput) {
        if (Epilogue::stages(args_)) {
          const int first_row =
              first_mma_ * Atom::kM + uniform(wave_index()) % kWarpgroupWarps * Layout::kRows;
          KJ_UNROLL
          for (int m = 0; m < kMmaM; ++m)
            Epilogue::stage(args_, work, first_row + m * Atom::kM, acc[m], ring_);
          return;
        }
      }
      if constexpr (kTakesAllRows<Epilogue>) {
        store_rows(work, acc);
      } else {
        store_runs(work, acc);
      }
    }

    KJ_DEVICE void store_rows(const WorkTile& work, const Accumulators& acc) const {
      constexpr int kRuns = Config::kBlockN / Layout::kRunSpan;
      const auto take_row = [&](int i, Floats<4>(&runs)[kRuns]) {
        const int m = i / Layout::kRowsPerLane;
        const int nth = i % Layout::kRowsPerLane;
        KJ_UNROLL
        for (int run = 0; run < kRuns; ++run)
          runs[run] = Layout::run(acc[m] + Layout::values_in(run * Layout::kRunSpan), nth);
        return (first_mma_ + m) * Atom::kM + Atom::row(nth);
      };
      Epilogue::template store_rows<Layout::kRowsPerLane * kMmaM, kRuns>(
          args_.rest, work, {wave_index() - kWarpgroupWarps, kConsumerWarps}, Layout::run_column(),
          Layout::kRunSpan, take_row);
    }

    KJ_DEVICE void store_runs(const WorkTile& work, const Accumulators& acc) const {
      using Paired = typename Layout::Paired;
      constexpr bool kPaired = kMmaM == 2 && Epilogue::kPrefersRowPairs;
      constexpr int kRuns = Config::kBlockN / Layout::kRunSpan;
      KJ_UNROLL
      for (int i = 0; i < Layout::kRowsPerLane * kMmaM; ++i) {
        const int which = i / Layout::kRowsPerLane;
        const int nth = i % Layout::kRowsPerLane;
        Floats<4> runs[kRuns];
        KJ_UNROLL
        for (int run = 0; run < kRuns; ++run) {
          const int first = Layout::values_in(run * Layout::kRunSpan);
          runs[run] = kPaired ? Paired::run(acc[0] + first, acc[kMmaM - 1] + first, which, nth)
                              : Layout::run(acc[which] + first, nth);
        }
        const int mma = first_mma_ + (kPaired ? Paired::accumulator() : which);
        Epilogue::store(args_.rest, work, mma * Atom::kM + Atom::row(nth),
                        kPaired ? Paired::run_column(which) : Layout::run_column(), Layout::kRunSpan, runs);
      }
    }

    const Args& args_;
    Storage& storage_;
    const int first_mma_;  // of the block's M
    OutputRing<Epilogue::kStagedChunks> ring_;
    PipelineState<Loader::kAStages> a_state_;
    PipelineState<Config::kStages> b_state_;
    // Before NVRTC 13, undefined accumulators make ptxas serialize every wgmma.
    Accumulators acc_ = {};
    float part_[kPartValues] = {};
  };
};

}  // namespace kj::gemm
