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
    first_channel = take_axis(index, ceil_div(args.output.channels, Config::kBlockN)) * Config::kBlockN;
    split = take_axis(index, args.split_k);
    steps = gemm::share_of(ceil_div(args.padded_channels, kBlockK) * kTaps<Config>, split, args.split_k);
    // The images are one run of pixels, unless each has weights of its own.
    const u32 run = args.grid.height * args.grid.width * (Config::kWinograd != 0 ? 1 : args.grid.images);
    const u32 first = take_axis(index, ceil_div(run, Config::kBlockM)) * Config::kBlockM;
    own_position_ = index;
    first_place_ = index * run + first;
    rows_ = run - first;
  }

  KJ_DEVICE bool has_row(const Args& /*args*/, int row) const { return row < rows_; }
  KJ_DEVICE Pixel pixel_of(const Args& args, int row) const {
    return pixel_at(args.grid, first_place_ + row);
  }

  KJ_DEVICE void adopt(int nth, int row) {
    const Pixel pixel = pixel_of(args_, row);
    const Images& images = args_.input.images;
    const int y = pixel.y * Config::kStrideY - args_.input.top;
    const int x = pixel.x * Config::kStrideX - args_.input.left;
    own_[nth] = {pixel.image * images.image_stride + offset_in_image(images, y, x),
                 row < rows_ ? y : images.height, x};
  }

  KJ_DEVICE const T* a(int step, int nth, int k) const {
    const Images& images = args_.input.images;
    const int tap = step % kTaps<Config>;
    const int down = tap / Config::kKernelWidth * Config::kDilationY;
    const int right = tap % Config::kKernelWidth * Config::kDilationX;
    return element(images.data, own_[nth].offset + offset_in_image(images, down, right), step, k,
                   holds(images, own_[nth].y + down, own_[nth].x + right));
  }

  KJ_DEVICE const T* b(int step, int n, int k) const {
    const i64 position = i64{first_channel + n} * kPositions<Config> + own_position_ + step % kTaps<Config>;
    return element(args_.weights, position * args_.padded_channels * kParts, step, k,
                   first_channel + n < args_.output.channels);
  }

  int first_channel;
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
    int y;
    int x;
  };

  const Args& args_;
  u32 own_position_;
  u32 first_place_;
  int rows_;
  Corner own_[kOwnRows];
};

}  // namespace kj::conv
