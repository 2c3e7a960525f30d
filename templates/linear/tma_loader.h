// The Loader of gemm/warp_specialized.h. The weights' map is [experts][gate and
// up][out_features][in_features], and its box is what one block fetches of a tile. TMA fills what lies
// outside with zeros.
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
  static constexpr int kBlocksOfA = Config::kClusterN;
  static constexpr int kBlocksOfB = Config::kClusterM;
  static constexpr bool kConstantB = !Config::kGrouped;
  // fp8 tensor cores keep only about 14 bits of a sum. Fewer promotions draw less power, which leaves the
  // clock higher.
  static constexpr int kStepsPerScale =
      sizeof(T) != 1                                                                ? 0
      : Config::kXScaling == kGroupScales || Config::kWeightScaling == kBlockScales ? 1
                                                                                    : 2;

  struct WorkTile : linear::WorkTile<Config> {
    gemm::Steps a_steps;
  };

  static KJ_DEVICE void prefetch(const Args& args) {
    prefetch_tensor_map(args.x);
    prefetch_tensor_map(args.weight);
    if constexpr (Config::kStagedChunks != 0) prefetch_tensor_map(args.out);
  }

  template <class Visit>
  static KJ_DEVICE void for_each_tile(const Args& args, Visit visit) {
    constexpr int kBlocks = kBlocksOfA * kBlocksOfB;
    KJ_NO_UNROLL
    for (u32 index = block_x() / kBlocks; index < args.rest.work_tiles; index += gridDim.x / kBlocks) {
      const auto tile = WorkTile::template at<kBlocksOfB, kBlocksOfA>(args.rest, index, block_x() % kBlocks);
      if (tile.expert >= 0)
        visit(WorkTile{
            tile, tile.template steps_of<kBlockK, kStepsPerScale == 2 ? 2 * kStepK : kStepK>(args.rest)});
    }
  }

  static KJ_DEVICE bool is_padding(const WorkTile& work, int row) { return uniform(work.tokens) <= row; }

  static KJ_DEVICE int a_row(int mma, int /*step*/) { return mma * kAMmaPitch; }

  // Where two blocks share an operand, each fetches one half for both.
  static KJ_DEVICE void load_a(SwizzledTile<T, kARows>* to, Mbarrier& full, const Args& args,
                               const WorkTile& work, int step) {
    if constexpr (kBlocksOfA == 2) {
      const int row = block_x() % 2 * (kARows / 2);
      tma_multicast<2>(to->at[row], args.x, full, step * kBlockK, work.first_token + row, 0, 0);
    } else {
      tma_load(to, args.x, full, step * kBlockK, work.first_token, 0, 0);
    }
  }

  static KJ_DEVICE void load_b(TileB* to, Mbarrier& full, const Args& args, const WorkTile& work, int step) {
    if constexpr (kBlocksOfB == 2) {
      const int half = block_x() % 2;
      tma_multicast<2>(to->at[half * kHalfN], args.weight, full, step * kBlockK,
                       work.first_column + (Config::kGated ? 0 : half * kHalfN), Config::kGated ? half : 0,
                       work.expert);
    } else {
      tma_load(to, args.weight, full, step * kBlockK, work.first_column, 0, work.expert,
               !Config::kGrouped && args.rest.tokens <= Config::kBlockM ? Reuse::last_use : Reuse::normal);
    }
  }

  static KJ_DEVICE float row_scale(const Args& args, const WorkTile& work, int step, int row) {
    if (Config::kXScaling != kGroupScales) return 1.0F;
    return load_now(scale_address(args.rest.x_scales, work.token(args.rest, row), step));
  }

  // The library sees to it that each half of a tile lies in one block of scales.
  static KJ_DEVICE float half_scale(const Args& args, const WorkTile& work, int step, int half) {
    if (Config::kWeightScaling != kBlockScales) return 1.0F;
    const u32 row =
        weight_row_in_tile<Config, Config::kBlockN>(work.expert, work.first_column, half * kHalfN);
    return load_now(scale_address(args.rest.weight_scales, row / kStepK, step));
  }

 private:
  // The compiler would sink a plain load to its use, a step later.
  static KJ_DEVICE float load_now(const float* scale) {
    return Vector<f32, 1>::load<1, Reuse::normal>(scale).floats()[0];
  }
};

}  // namespace kj::linear
