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
#pragma once

#include "device/cluster.h"
#include "device/tma.h"
#include "gemm/k_loop.h"

namespace kj::gemm {

struct LoaderDefaults {
  // The blocks of a cluster, which have the same B. Each load_b then fills its part of a stage in all of
  // them.
  static constexpr int kBlocks = 1;
  // No kernel just before writes B, so it is fetched before the PDL wait.
  static constexpr bool kConstantB = false;
  // In place of load_b, the whole producer warpgroup fills two stages at a time through a Converter.
  static constexpr bool kConvertsB = false;
  // If not 0, the accumulators go into plain f32 sums after so many of A's steps.
  static constexpr int kStepsPerPromotion = 0;
  // They are then multiplied by row_scale, and by half_scale for each half of their columns.
  static constexpr bool kScalesSteps = false;
};

template <class Config, class Atom, class Loader, class Epilogue>
class WarpSpecialized {
  static constexpr int kConsumers = Config::kBlockM > Atom::kM ? 2 : 1;
  static constexpr int kProducerRegisters = Loader::kConvertsB ? 88 : 40;

 public:
  using Args = typename Loader::Args;
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupSize;
  static constexpr int kBlocksPerSm = 1;
  static constexpr int kBlocks = Loader::kBlocks;

  static KJ_DEVICE void run(const Args& args) {
    auto& storage = large_shared<Storage, Config::kSharedBytes>();
    if (thread_index() == 0) {
      Loader::prefetch(args);
      storage.a_pipeline.init(kConsumers * kWarpgroupWarps);
      storage.b_pipeline.init(kBlocks * kConsumers * kWarpgroupWarps,
                              Loader::kConvertsB ? kWarpgroupWarps : 1);
      fence_mbarrier_init();
    }
    sync_block();
    if constexpr (kBlocks > 1) {
      cluster_arrive();
      cluster_wait();
    }
    if constexpr (!Loader::kConstantB) pdl_wait();

    const int warpgroup = uniform(thread_index() / kWarpgroupSize);
    if (warpgroup == 0) {
      set_max_registers<kConsumers, true, kProducerRegisters>();
      if constexpr (Loader::kConvertsB) {
        convert_b(args, storage);
      } else {
        if (thread_index() == 0) produce_a(args, storage);
        if (thread_index() == kWaveSize) produce_b(args, storage);
      }
    } else {
      set_max_registers<kConsumers, false, kProducerRegisters>();
      if constexpr (Loader::kConstantB) pdl_wait();
      Consumer(args, storage, warpgroup - 1).run();
    }
  }

 private:
  using T = typename Config::Operand;
  using Layout = typename Atom::Layout;
  using WorkTile = typename Loader::WorkTile;
  static constexpr int kStepsPerA = Loader::kStepsPerA;

  struct Storage {
    SwizzledTile<T, Loader::kARows> a[Loader::kAStages];
    SwizzledTile<T, Config::kBlockN> b[Config::kStages];
    Pipeline<Loader::kAStages> a_pipeline;
    Pipeline<Config::kStages> b_pipeline;
  };

  static KJ_DEVICE void request_a(const Args& args, Storage& storage, const WorkTile& work, int step,
                                  const PipelineState<Loader::kAStages>& state) {
    auto& tile = storage.a[state.stage];
    Mbarrier& full = storage.a_pipeline.wait_empty(state);
    full.arrive_expect_tx(sizeof tile.at);
    Loader::load_a(&tile, full, args, work, step);
  }

  static KJ_DEVICE void produce_a(const Args& args, Storage& storage) {
    if constexpr (Loader::kConstantB) pdl_wait();
    PipelineState<Loader::kAStages> state;
    Loader::for_each_tile(args, [&](const WorkTile& work) {
      KJ_NO_UNROLL
      for (int step = work.a_steps.begin; step < work.a_steps.end; ++step, state.advance())
        request_a(args, storage, work, step, state);
    });
  }

  static KJ_DEVICE void produce_b(const Args& args, Storage& storage) {
    PipelineState<Config::kStages> state;
    Loader::for_each_tile(args, [&](const WorkTile& work) {
      KJ_NO_UNROLL
      for (int step = work.a_steps.begin * kStepsPerA; step < work.a_steps.end * kStepsPerA;
           ++step, state.advance()) {
        auto& tile = storage.b[state.stage];
        Mbarrier& full = storage.b_pipeline.wait_empty(state);
        full.arrive_expect_tx(sizeof tile.at);
        Loader::load_b(&tile, full, args, work, step);
      }
    });
    // A block must outlive the other blocks' arrivals at its barriers.
    for (int stage = 0; kBlocks > 1 && stage < Config::kStages; ++stage, state.advance())
      storage.b_pipeline.wait_empty(state);
  }

  // A has as many stages as B, and its first thread fetches those on the side.
  static KJ_DEVICE void convert_b(const Args& args, Storage& storage) {
    PipelineState<Config::kStages> state;
    Loader::for_each_tile(args, [&](const WorkTile& work) {
      typename Loader::Converter converter(args, work);
      converter.request(work.a_steps.begin);
      pdl_wait();
      KJ_NO_UNROLL
      for (int step = work.a_steps.begin; step < work.a_steps.end; step += 2) {
        u32 stages[2];
        KJ_UNROLL
        for (int i = 0; i < 2; ++i, state.advance()) {
          if (thread_index() == 0) request_a(args, storage, work, step + i, state);
          storage.b_pipeline.wait_empty(state);
          stages[i] = state.stage;
        }
        converter.convert(storage.b[stages[0]], storage.b[stages[1]]);
        fence_proxy_async();
        sync_warp();
        if (lane_index() < 2) storage.b_pipeline.full[lane_index() == 0 ? stages[0] : stages[1]].arrive();
        // Not before the fence, which would wait for these loads.
        if (step + 2 < work.a_steps.end) converter.request(step + 2);
      }
    });
  }

  class Consumer {
   public:
    KJ_DEVICE Consumer(const Args& args, Storage& storage, int index)
        : args_(args), storage_(storage), first_mma_(index * kMmaM) {}

    KJ_DEVICE void run() {
      Loader::for_each_tile(args_, [&](const WorkTile& work) {
        if constexpr (constexpr int kAtOnce = Loader::kStepsPerPromotion; kAtOnce != 0) {
          Accumulators promoted = {};
          KJ_NO_UNROLL
          for (int step = work.a_steps.begin; step < work.a_steps.end; step += kAtOnce) {
            if constexpr (Loader::kScalesSteps) {
              add_scaled_step(promoted, work, step);
            } else {
              multiply(lesser(work.a_steps.end - step, kAtOnce));
              KJ_UNROLL
              for (int m = 0; m < kMmaM; ++m) promote(promoted[m], acc_[m]);
            }
          }
          store(work, promoted);
        } else {
          multiply(work.a_steps.end - work.a_steps.begin);
          store(work, acc_);
        }
      });
    }

   private:
    static constexpr int kMmaM = Config::kBlockM / kConsumers / Atom::kM;
    using Accumulators = float[kMmaM][Layout::values_in(Config::kBlockN)];

    // The scales travel while the step's MMAs run.
    KJ_DEVICE void add_scaled_step(Accumulators& promoted, const WorkTile& work, int step) {
      constexpr int kValues = Layout::values_in(Config::kBlockN);
      const float of_halves[] = {Loader::half_scale(args_, work, step, 0),
                                 Loader::half_scale(args_, work, step, 1)};
      float of_rows[kMmaM][Layout::kRowsPerLane];
      KJ_UNROLL
      for (int i = 0; i < kMmaM * Layout::kRowsPerLane; ++i) {
        const int m = i / Layout::kRowsPerLane;
        const int nth = i % Layout::kRowsPerLane;
        of_rows[m][nth] = Loader::row_scale(args_, work, step, (first_mma_ + m) * Atom::kM + Atom::row(nth));
      }
      multiply(1);
      KJ_UNROLL
      for (int i = 0; i < kMmaM * kValues; ++i) {
        const int m = i / kValues;
        const int value = i % kValues;
        const float scale = of_rows[m][Layout::row_of(value)] * of_halves[value / (kValues / 2)];
        promoted[m][value] = fma(acc_[m][value], scale, promoted[m][value]);
      }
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
          if (!first) storage_.b_pipeline.template release_in_cluster<kBlocks>(oldest_b);
          if (!first && step == 0) storage_.a_pipeline.release(oldest_a);
        }
      }
      Atom::template wait<0>();
      storage_.b_pipeline.template release_in_cluster<kBlocks>(oldest_b);
      storage_.a_pipeline.release(oldest_a);
      KJ_UNROLL
      for (int m = 0; m < kMmaM; ++m) Atom::fence_operand(acc_[m]);
    }

    KJ_DEVICE void issue(int step, bool first) {
      constexpr int kRowBytes = sizeof storage_.a[0].at[0];
      const typename Atom::Descriptor a(storage_.a[a_state_.stage].at[Loader::a_row(first_mma_, step)], 16,
                                        Loader::kAPitch);
      const typename Atom::Descriptor b(&storage_.b[b_state_.stage]);
      Atom::fence();
      for_each_mma<Config::kBf16x3, kRowBytes / Atom::kKBytes>([&](int of_a, int of_b) {
        KJ_UNROLL
        for (int m = 0; m < kMmaM; ++m) {
          Atom::mma_ss(acc_[m], a + (m * Loader::kAMmaPitch * kRowBytes + of_a * Atom::kKBytes),
                       b + of_b * Atom::kKBytes, !first || of_a + of_b != 0);
        }
      });
      Atom::commit();
    }

    KJ_DEVICE void store(const WorkTile& work, const Accumulators& acc) const {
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
    PipelineState<Loader::kAStages> a_state_;
    PipelineState<Config::kStages> b_state_;
    Accumulators acc_ = {};  // before NVRTC 13, undefined accumulators make ptxas serialize every wgmma
  };
};

}  // namespace kj::gemm
