// The Loader of gemm/warp_specialized.h. A work tile is 16 pixels wide and 8 or 16 high, and an MMA has a
// square of 8 x 8 of them. TMA fills what lies outside the image with zeros: the padding.
//
// With a halo, a tile's pixels and their surroundings are fetched once as a patch, and every tap multiplies
// a shifted window of it. Otherwise each tap has a patch of its own.
#pragma once

#include "conv/spots.h"
#include "conv/taps.h"
#include "gemm/warp_specialized.h"

namespace kj::conv {

template <class Config>
class TmaLoader : public gemm::LoaderDefaults {
  static constexpr int kSide = 8;  // of a square

 public:
  using Args = HopperArgs;
  static constexpr int kARows = Config::kPatchHeight * Config::kPatchWidth;
  static constexpr int kAStages = Config::kPatchStages;
  static constexpr int kStepsPerA = Config::kHalo ? kFrameTaps<Config> : 1;
  static constexpr int kAPitch = Config::kPatchWidth;
  static constexpr int kAMmaPitch = kSide;
  static constexpr int kStepsPerPromotion =
      Config::kBf16x3 ? ceil_div(gemm::kStepsPerPromotion, kStepsPerA) : 0;

  struct WorkTile {
    Pixel corner;
    int first_channel;
    u32 split;
    gemm::Steps a_steps;
    int phase;
    u32 tile_in_image;

    KJ_DEVICE u32 image() const { return corner.image; }

    KJ_DEVICE Pixel pixel_of(const GemmArgs& /*args*/, u32 row) const {
      const int square = row / (kSide * kSide);
      return {corner.image, corner.y + top_of(square) + static_cast<int>(row / kSide % kSide),
              corner.x + left_of(square) + static_cast<int>(row % kSide)};
    }

    KJ_DEVICE bool has_row(const GemmArgs& args, u32 row) const {
      const Pixel pixel = pixel_of(args, row);
      return static_cast<u32>(pixel.y) < args.grid.height && static_cast<u32>(pixel.x) < args.grid.width;
    }
  };

  static KJ_DEVICE void prefetch(const Args& args) {
    prefetch_tensor_map(args.input);
    prefetch_tensor_map(args.weights);
  }

  // Those that run at once share their pixels, and between them read the weights once.
  template <class Visit>
  static KJ_DEVICE void for_each_tile(const Args& all, Visit visit) {
    const GemmArgs& args = all.rest;
    const u32 patches = ceil_div(args.padded_channels * Operand<Config>::kParts, kBlockK) * kPatchesInChunk;
    KJ_NO_UNROLL
    for (u32 first = block_x(); first < args.work_tiles; first += gridDim.x) {
      u32 index = first;
      const int first_channel =
          take_axis(index, ceil_div(args.output.channels, Config::kBlockN)) * Config::kBlockN;
      const int phase = take_axis(index, kPhasesOf<Config>);
      const u32 split = take_axis(index, args.split_k);
      const int across = ceil_div(args.grid.width, kTileWidth);
      const int x = take_axis(index, across) * kTileWidth;
      const int y = take_axis(index, ceil_div(args.grid.height, kTileHeight)) * kTileHeight;
      visit(WorkTile{
          {static_cast<int>(index), y, x},
          first_channel,
          split,
          gemm::share_of(patches, split, args.split_k),
          phase,
          static_cast<u32>((y / kTileHeight * across + x / kTileWidth) * kPhasesOf<Config> + phase)});
    }
  }

  static KJ_DEVICE void load_a(void* to, Mbarrier& full, const Args& args, const WorkTile& work, int patch) {
    const Input& input = args.rest.input;
    const Tap tap = tap_at<Config>(patch % kPatchesInChunk * kStepsPerA);
    tma_load(to, args.input, full, patch / kPatchesInChunk * kBlockK,
             work.corner.x * Config::kStrideX - input.left + tap.right + work.phase % 2,
             work.corner.y * Config::kStrideY - input.top + tap.down + work.phase / 2,
             first_frame<Config>(input, work.corner.image) + tap.back);
  }

  static KJ_DEVICE void load_b(void* to, Mbarrier& full, const Args& args, const WorkTile& work, int step) {
    tma_load(to, args.weights, full, step / kTaps<Config> * kBlockK,
             Config::kWinograd != 0 ? work.corner.image : work.phase * kTaps<Config> + step % kTaps<Config>,
             work.first_channel, 0);
  }

  static KJ_DEVICE int a_row(int square, int tap) {
    const int down = top_of(square) + tap / Config::kKernelWidth * Config::kDilationY;
    const int right = left_of(square) + tap % Config::kKernelWidth * Config::kDilationX;
    return down * Config::kPatchWidth + right;
  }

 private:
  static constexpr int kBlockK = SwizzledTile<typename Config::Operand, 8>::kColumns;
  static constexpr int kTileHeight = Config::kBlockM / kTileWidth;
  static constexpr int kPatchesInChunk = kTaps<Config> / kStepsPerA;

  static KJ_DEVICE int top_of(int square) { return square / 2 * kSide; }
  static KJ_DEVICE int left_of(int square) { return square % 2 * kSide; }
};

}  // namespace kj::conv
