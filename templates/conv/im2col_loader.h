// The Loader of gemm/multistage.h and gemm/simt.h: implicit im2col, for a run of pixels by a run of output
// channels.
#pragma once

#include "conv/spots.h"
#include "conv/taps.h"
#include "gemm/k_loop.h"

namespace kj::conv {

template <class Config, int kBlockK, int kOwnRows>
class Im2colLoader {
 public:
  using Args = GemmArgs;
  using T = typename Config::Operand;

  static KJ_DEVICE bool exists(const Args& args) { return block_index() < args.work_tiles; }

  explicit KJ_DEVICE Im2colLoader(const Args& args) : args_(args) {
    u32 index = block_index();
    const int across = Config::kGrouped ? args.group_channels : args.output.channels;
    first_channel = take_axis(index, args.channel_tiles) * Config::kBlockN;
    group_ = Config::kGrouped ? take_axis(index, args.groups) : 0;
    first_channel += group_ * across;
    end_channel = (group_ + 1) * across;
    phase = take_axis(index, kPhasesOf<Config>);
    split = take_axis(index, args.split_k);
    steps = gemm::share_of(ceil_div(args.padded_channels, kBlockK) * kTaps<Config>, split, args.split_k);
    // The images are one run of pixels, unless each has weights or statistics of its own.
    const bool apart = Config::kWinograd != 0 || Config::kTallyRun != 0;
    const u32 run = args.grid.height * args.grid.width * (apart ? 1 : args.grid.images);
    const u32 tile = take_axis(index, ceil_div(run, Config::kBlockM));
    const u32 first = tile * Config::kBlockM;
    tile_in_image = tile * kPhasesOf<Config> + phase;
    image_ = index;
    first_place_ = index * run + first;
    rows_ = run - first;
  }

  KJ_DEVICE u32 image() const { return image_; }
  KJ_DEVICE bool has_row(const Args& /*args*/, int row) const { return row < rows_; }
  KJ_DEVICE Pixel pixel_of(const Args& args, int row) const {
    return pixel_at(args.grid, first_place_ + row);
  }

  KJ_DEVICE void adopt(int nth, int row) {
    const Pixel pixel = pixel_of(args_, row);
    const Images& images = args_.input.images;
    const int z = first_frame<Config>(args_.input, pixel.image);
    const int y = pixel.y * Config::kStrideY - args_.input.top + phase / 2;
    const int x = pixel.x * Config::kStrideX - args_.input.left + phase % 2;
    own_[nth] = {
        z * images.image_stride + offset_in_image(images, y, x) + group_ * args_.padded_channels * kParts, z,
        row < rows_ ? y : images.height, x};
  }

  KJ_DEVICE const T* a(int step, int nth, int k) const {
    const Images& images = args_.input.images;
    const Corner& corner = own_[nth];
    const Tap tap = tap_at<Config>(step % kTaps<Config>);
    return element(
        images.data,
        corner.offset + tap.back * images.image_stride + offset_in_image(images, tap.down, tap.right), step,
        k,
        holds(images, corner.y + tap.down, corner.x + tap.right) &&
            (!Config::kVolume || holds_frame(args_.input, corner.z + tap.back)));
  }

  KJ_DEVICE const T* b(int step, int n, int k) const {
    const u32 first_position = Config::kWinograd != 0 ? image_ : phase * kTaps<Config>;
    const i64 position = i64{first_channel + n} * kPositions<Config> + first_position + step % kTaps<Config>;
    return element(args_.weights, position * args_.padded_channels * kParts, step, k,
                   first_channel + n < end_channel);
  }

  int first_channel;
  int end_channel;  // of its group
  int phase;
  u32 tile_in_image;
  u32 split;
  gemm::Steps steps;

 private:
  static constexpr int kParts = Operand<Config>::kParts;

  KJ_DEVICE const T* element(const void* data, i64 row_offset, int step, int k, bool inside) const {
    k += step / kTaps<Config> * kBlockK * kParts;
    return inside && k < args_.padded_channels * kParts ? static_cast<const T*>(data) + row_offset + k
                                                        : nullptr;
  }

  // A pixel's first tap.
  struct Corner {
    i64 offset;
    int z;
    int y;
    int x;
  };

  const Args& args_;
  int group_;
  u32 image_;
  u32 first_place_;
  int rows_;
  Corner own_[kOwnRows];
};

}  // namespace kj::conv
