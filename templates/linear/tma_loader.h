// The Loader of gemm/warp_specialized.h. The weights' map is [experts][gate and
// up][out_features][in_features], and its box is half a tile. TMA fills what lies outside with zeros.
//
// Weights of another type than x go through the producer warpgroup's registers, which dequantizes them.
#pragma once

#include "gemm/warp_specialized.h"
#include "linear/work_tile.h"

namespace kj::linear {

template <class Config>
class TmaLoader : public gemm::LoaderDefaults {
  using T = typename Config::Operand;
  using TileB = SwizzledTile<T, Config::kBlockN>;
  static constexpr int kBlockK = TileB::kColumns;
  static constexpr int kHalfN = Config::kBlockN / 2;

 public:
  using Args = HopperArgs;
  static constexpr int kARows = Config::kBlockM;
  static constexpr int kAStages = Config::kStages;
  static constexpr int kStepsPerA = 1;
  static constexpr int kAPitch = 8;
  static constexpr int kAMmaPitch = 64;
  static constexpr int kBlocks = Config::kCluster;
  static constexpr bool kConstantB = !Config::kGrouped;
  static constexpr bool kConvertsB = !kSame<typename Config::Weight, T>;
  static constexpr bool kScalesSteps =
      sizeof(T) == 1 && (Config::kXScaling == kGroupScales || Config::kWeightScaling == kBlockScales);
  // fp8 tensor cores keep only about 14 bits of a sum.
  static constexpr int kStepsPerPromotion = sizeof(T) != 1 ? 0 : kScalesSteps ? 1 : 4;

  struct WorkTile : linear::WorkTile<Config> {
    gemm::Steps a_steps;
  };

  static KJ_DEVICE void prefetch(const Args& args) {
    prefetch_tensor_map(args.x);
    if constexpr (!kConvertsB) prefetch_tensor_map(args.weight);
  }

  template <class Visit>
  static KJ_DEVICE void for_each_tile(const Args& args, Visit visit) {
    KJ_NO_UNROLL
    for (u32 index = block_x() / kBlocks; index < args.rest.work_tiles; index += gridDim.x / kBlocks) {
      const auto tile = WorkTile::template at<kBlocks>(args.rest, index, block_x() % kBlocks);
      if (tile.expert >= 0) visit(WorkTile{tile, tile.template steps_of<kBlockK>(args.rest)});
    }
  }

  static KJ_DEVICE int a_row(int mma, int /*step*/) { return mma * kAMmaPitch; }

  static KJ_DEVICE void load_a(void* to, Mbarrier& full, const Args& args, const WorkTile& work, int step) {
    tma_load(to, args.x, full, step * kBlockK, work.first_token, 0, 0);
  }

  // In a cluster, each block fetches one half for both.
  static KJ_DEVICE void load_b(TileB* to, Mbarrier& full, const Args& args, const WorkTile& work, int step) {
    const auto column_of = [&](int half) { return work.first_column + (Config::kGated ? 0 : half * kHalfN); };
    if constexpr (kBlocks == 2) {
      const int half = block_x() % 2;
      tma_multicast<kBlocks>(to->at[half * kHalfN], args.weight, full, step * kBlockK, column_of(half),
                             Config::kGated ? half : 0, work.expert);
    } else {
      KJ_UNROLL
      for (int half = 0; half < 2; ++half) {
        tma_load(to->at[half * kHalfN], args.weight, full, step * kBlockK, column_of(half),
                 Config::kGated ? half : 0, work.expert);
      }
    }
  }

  static KJ_DEVICE float row_scale(const Args& args, const WorkTile& work, int step, int row) {
    if (Config::kXScaling != kGroupScales) return 1.0F;
    return scale_at(args.rest.x_scales, work.token(args.rest, row), step);
  }

  // The library sees to it that each half of a tile lies in one block of scales.
  static KJ_DEVICE float half_scale(const Args& args, const WorkTile& work, int step, int half) {
    if (Config::kWeightScaling != kBlockScales) return 1.0F;
    return scale_at(args.rest.weight_scales, row_of(work, half * kHalfN) / kStepK, step);
  }

  // Holds one step of kStepK, which fills two stages. A quad of lanes has one of every kRowsAtOnce rows.
  class Converter {
   public:
    KJ_DEVICE Converter(const Args& args, const WorkTile& work) : args_(args.rest), work_(work) {}

    KJ_DEVICE void request(int step) {
      KJ_UNROLL
      for (int pass = 0; pass < kPasses; ++pass)
        held_[pass].template load<Reuse::normal>(args_, row_of(work_, own_row(pass)), step / 2,
                                                 thread_index() % 4);
    }

    KJ_DEVICE void convert(TileB& first, TileB& second) const {
      KJ_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        KJ_UNROLL
        for (int nth = 0; nth < kQuadPieces; ++nth) {
          const int k = RowWeights::k_in_step(thread_index() % 4, nth);
          (nth < kQuadPieces / 2 ? first : second)
              .write(own_row(pass), k % kBlockK, held_[pass].piece(nth).template as<T>());
        }
      }
    }

   private:
    using RowWeights = Weights<Config>;
    static constexpr int kRowsAtOnce = kWarpgroupSize / 4;
    static constexpr int kPasses = Config::kBlockN / kRowsAtOnce;

    // Two quads store at once, to rows whose swizzles put their pieces into different banks.
    static KJ_DEVICE int own_row(int pass) {
      const int quad = thread_index() / 4;
      const bool pieces_adjoin = RowWeights::k_in_step(1, 0) == kPiece;
      return pass * kRowsAtOnce + (pieces_adjoin ? quad / 8 * 8 + quad % 8 / 2 + quad % 2 * 4 : quad);
    }

    const GemmArgs& args_;
    const WorkTile& work_;
    RowWeights held_[kPasses];
  };

 private:
  static KJ_DEVICE u32 row_of(const WorkTile& work, int n) {
    return weight_row_in_tile<Config, Config::kBlockN>(work.expert, work.first_column, n);
  }
};

}  // namespace kj::linear
