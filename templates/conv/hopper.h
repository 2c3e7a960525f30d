// `hopper`: a block stays on its multiprocessor and works through tiles of 16 pixels by 8 or 16, while the
// copy engine feeds its two consumer warpgroups. What lies outside the image comes as zeros: the padding.
//
// With a halo, a tile's pixels and their surroundings are fetched once as a patch, and every tap multiplies
// a shifted window of it. Otherwise each tap has a patch of its own.
#pragma once

#include "conv/product.h"
#include "device/warpgroup.h"

namespace kj::conv {

template <class Config>
class Hopper {
  static constexpr int kConsumers = 2;

 public:
  using Args = HopperArgs;
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupSize;

  static KJ_DEVICE void run(const Args& args) {
    auto& buffers = large_shared<Buffers, Config::kSharedBytes>();
    if (thread_index() == 0) {
      prefetch(args.input);
      prefetch(args.weights);
      buffers.patch_ring.open(kConsumers);
      buffers.weight_ring.open(kConsumers);
    }
    sync_block();
    pdl_wait();

    const int warpgroup = uniform(thread_index() / kWarpgroupSize);
    if (warpgroup == 0) {
      set_max_registers<kConsumers, true>();
      if (thread_index() == 0) fetch_patches(args, buffers);
      if (thread_index() == kWarpSize) fetch_weights(args, buffers);
    } else {
      set_max_registers<kConsumers, false>();
      Consumer(args.rest, buffers, warpgroup - 1).run();
    }
  }

 private:
  using T = typename Config::Operand;
  static constexpr int kSlabColumns = SwizzledTile<T, 8>::kColumns;
  static constexpr int kTileHeight = Config::kBlockM / kTileWidth;
  static constexpr int kPatchTaps = Config::kHalo ? kTaps<Config> : 1;
  static constexpr int kPatchesInChunk = kTaps<Config> / kPatchTaps;

  struct Buffers {
    SwizzledTile<T, Config::kPatchHeight * Config::kPatchWidth> patches[Config::kPatchStages];
    SwizzledTile<T, Config::kBlockN> weights[Config::kStages];
    Pipeline<Config::kPatchStages> patch_ring;
    Pipeline<Config::kStages> weight_ring;
  };

  struct Item {
    Pixel corner;
    int first_channel;
    u32 split;
    Steps patches;
  };

  // This block's. Those that run at once share their pixels, and between them read the weights once.
  template <class Visit>
  static KJ_DEVICE void for_each_item(const GemmArgs& args, Visit visit) {
    const u32 patches = ceil_div(args.depth * Operand<Config>::kParts, kSlabColumns) * kPatchesInChunk;
    KJ_NO_UNROLL
    for (u32 first = block_x(); first < args.work_tiles; first += gridDim.x) {
      u32 index = first;
      const int first_channel =
          take_axis(index, ceil_div(args.output.channels, Config::kBlockN)) * Config::kBlockN;
      const u32 split = take_axis(index, args.split_k);
      const int x = take_axis(index, ceil_div(args.grid.width, kTileWidth)) * kTileWidth;
      const int y = take_axis(index, ceil_div(args.grid.height, kTileHeight)) * kTileHeight;
      visit(Item{
          {static_cast<int>(index), y, x}, first_channel, split, share_of(patches, split, args.split_k)});
    }
  }

  static KJ_DEVICE void fetch_patches(const Args& args, Buffers& buffers) {
    const Input& input = args.rest.input;
    PipelineState<Config::kPatchStages> cursor;
    for_each_item(args.rest, [&](const Item& item) {
      KJ_NO_UNROLL
      for (int patch = item.patches.begin; patch < item.patches.end; ++patch, cursor.advance()) {
        const int tap = patch % kPatchesInChunk;
        auto& slab = buffers.patches[cursor.stage];
        Mbarrier& filled = buffers.patch_ring.await_empty(cursor);
        filled.arrive_expecting(sizeof slab.at);
        tma_load(
            &slab, args.input, filled, patch / kPatchesInChunk * kSlabColumns,
            item.corner.x * Config::kStrideX - input.left + tap % Config::kKernelWidth * Config::kDilationX,
            item.corner.y * Config::kStrideY - input.top + tap / Config::kKernelWidth * Config::kDilationY,
            item.corner.image);
      }
    });
  }

  static KJ_DEVICE void fetch_weights(const Args& args, Buffers& buffers) {
    PipelineState<Config::kStages> cursor;
    for_each_item(args.rest, [&](const Item& item) {
      KJ_NO_UNROLL
      for (int step = item.patches.begin * kPatchTaps; step < item.patches.end * kPatchTaps;
           ++step, cursor.advance()) {
        auto& slab = buffers.weights[cursor.stage];
        Mbarrier& filled = buffers.weight_ring.await_empty(cursor);
        filled.arrive_expecting(sizeof slab.at);
        tma_load(&slab, args.weights, filled, step / kTaps<Config> * kSlabColumns,
                 Config::kWinograd != 0 ? item.corner.image : step % kTaps<Config>, item.first_channel, 0);
      }
    });
  }

  // One instruction multiplies a square of 8 by 8 pixels, and a consumer has one or two of them.
  class Consumer {
   public:
    KJ_DEVICE Consumer(const GemmArgs& args, Buffers& buffers, int index)
        : args_(args), buffers_(buffers), index_(index) {}

    KJ_DEVICE void run() {
      for_each_item(args_, [&](const Item& item) {
        if constexpr (Config::kBf16x3) {
          constexpr int kAtOnce = ceil_div(kStepsPerPromotion, kPatchTaps);
          Sums promoted = {};
          KJ_NO_UNROLL
          for (int patch = item.patches.begin; patch < item.patches.end; patch += kAtOnce) {
            multiply(lesser(item.patches.end - patch, kAtOnce));
            KJ_UNROLL
            for (int i = 0; i < kSquares; ++i) move_sums(promoted[i], sums_[i]);
          }
          store(item, promoted);
        } else {
          multiply(item.patches.end - item.patches.begin);
          store(item, sums_);
        }
      });
    }

   private:
    static constexpr int kSquares = Config::kBlockM / kConsumers / kWarpgroupRows;
    using Sums = float[kSquares][Config::kBlockN / 2];

    KJ_DEVICE int top_of(int square) const { return (index_ * kSquares + square) / 2 * 8; }
    KJ_DEVICE int left_of(int square) const { return (index_ * kSquares + square) % 2 * 8; }

    // Each step's buffers go back while the next step's products run.
    KJ_DEVICE void multiply(int patches) {
      auto oldest_patch = patch_;
      auto oldest_weights = weights_;
      KJ_NO_UNROLL
      for (int patch = 0; patch < patches; ++patch, patch_.advance()) {
        buffers_.patch_ring.await_filled(patch_);
        KJ_UNROLL
        for (int tap = 0; tap < kPatchTaps; ++tap, weights_.advance()) {
          buffers_.weight_ring.await_filled(weights_);
          const bool first = patch == 0 && tap == 0;
          start_products(tap, first);
          wgmma_wait<1>();
          if (!first) buffers_.weight_ring.release(oldest_weights);
          if (!first && tap == 0) buffers_.patch_ring.release(oldest_patch);
        }
      }
      wgmma_wait<0>();
      buffers_.weight_ring.release(oldest_weights);
      buffers_.patch_ring.release(oldest_patch);
      KJ_UNROLL
      for (int i = 0; i < kSquares; ++i) pin(sums_[i]);
    }

    KJ_DEVICE void start_products(int tap, bool first) {
      const int down = top_of(0) + tap / Config::kKernelWidth * Config::kDilationY;
      const int right = left_of(0) + tap % Config::kKernelWidth * Config::kDilationX;
      const SmemDescriptor pixels(buffers_.patches[patch_.stage].at[down * Config::kPatchWidth + right], 16,
                                  Config::kPatchWidth);
      const SmemDescriptor weights(&buffers_.weights[weights_.stage]);
      wgmma_fence();
      for_each_pairing<Config::kBf16x3, 4>([&](int a, int b) {
        KJ_UNROLL
        for (int i = 0; i < kSquares; ++i)
          wgmma_ss<T>(sums_[i], pixels + (i * 8 * 128 + a * 32), weights + b * 32, !first || a + b != 0);
      });
      wgmma_commit();
    }

    KJ_DEVICE void store(const Item& item, const Sums& sums) const {
      // In NCHW a square's row is half a sector of 16-bit values, so the odd lanes take over the second
      // square.
      constexpr bool kSideBySide =
          kSquares == 2 && !Config::kChannelsLast && sizeof(typename Config::Out) == 2;
      KJ_UNROLL
      for (int i = 0; i < 2 * kSquares; ++i) {
        const int square = kSideBySide ? quad_lane() % 2 : i / 2;
        const Pixel pixel{item.corner.image, item.corner.y + top_of(square) + warp_index() % 4 * 2 + i % 2,
                          item.corner.x + left_of(square) + fragment_row(0)};
        Floats<4> runs[Config::kBlockN / 16];
        KJ_UNROLL
        for (int run = 0; run < Config::kBlockN / 16; ++run) {
          const float* left = kSideBySide ? &sums[0][8 * run + i / 2 * 4] : &sums[i / 2][8 * run];
          runs[run] = run_of(left, kSideBySide ? &sums[kSquares - 1][8 * run + i / 2 * 4] : left + 4, i % 2);
        }
        if (static_cast<u32>(pixel.y) >= args_.grid.height || static_cast<u32>(pixel.x) >= args_.grid.width)
          continue;
        const int column = kSideBySide ? i / 2 * 8 + run_column() % 8 : run_column();
        deliver<Config>(args_, pixel, item.split, item.first_channel + column, 16, runs);
      }
    }

    const GemmArgs& args_;
    Buffers& buffers_;
    const int index_;
    PipelineState<Config::kPatchStages> patch_;
    PipelineState<Config::kStages> weights_;
    Sums sums_ = {};  // before NVRTC 13, undefined accumulators make ptxas serialize every wgmma
  };
};

}  // namespace kj::conv
