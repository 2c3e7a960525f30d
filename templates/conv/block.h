// A block of `portable` or `tensor_core`: a run of pixels by a run of output channels, and where their
// operands lie.
#pragma once

#include "conv/product.h"
#include "device/tile.h"

namespace kj::conv {

// It takes kChunk channels a step, and each thread fetches for kOwnRows of its rows.
template <class Config, int kChunk, int kOwnRows>
class Block {
 public:
  using T = typename Config::Operand;

  explicit KJ_DEVICE Block(const GemmArgs& args) : args_(args) {
    u32 item = block_index();
    first_channel = take_axis(item, ceil_div(args.output.channels, Config::kBlockN)) * Config::kBlockN;
    split_ = take_axis(item, args.split_k);
    steps = share_of(ceil_div(args.depth, kChunk) * kTaps<Config>, split_, args.split_k);
    // The images are one run of pixels, unless each has weights of its own.
    const u32 run = args.grid.height * args.grid.width * (Config::kWinograd != 0 ? 1 : args.grid.images);
    const u32 first = take_axis(item, ceil_div(run, Config::kBlockM)) * Config::kBlockM;
    own_position_ = item;
    first_place_ = item * run + first;
    rows_ = run - first;
  }

  KJ_DEVICE void adopt(int nth, int row) {
    const Pixel pixel = pixel_at(args_.grid, first_place_ + row);
    const Images& images = args_.input.images;
    const int y = pixel.y * Config::kStrideY - args_.input.top;
    const int x = pixel.x * Config::kStrideX - args_.input.left;
    own_[nth] = {pixel.image * images.image_stride + offset_in_image(images, y, x),
                 row < rows_ ? y : images.height, x};
  }

  // An element of this step's chunk, or null for zeros.
  KJ_DEVICE const T* input(int step, int nth, int column) const {
    const Images& images = args_.input.images;
    const int tap = step % kTaps<Config>;
    const int down = tap / Config::kKernelWidth * Config::kDilationY;
    const int right = tap % Config::kKernelWidth * Config::kDilationX;
    return element(images.data, own_[nth].offset + offset_in_image(images, down, right), step, column,
                   holds(images, own_[nth].y + down, own_[nth].x + right));
  }

  KJ_DEVICE const T* weight(int step, int row, int column) const {
    const i64 position = i64{first_channel + row} * kPositions<Config> + own_position_ + step % kTaps<Config>;
    return element(args_.weights, position * args_.depth * kParts, step, column,
                   first_channel + row < args_.output.channels);
  }

  template <int N>
  KJ_DEVICE void store(int row, int column, int step, Floats<4> (&runs)[N]) const {
    if (row < rows_)
      deliver<Config>(args_, pixel_at(args_.grid, first_place_ + row), split_, first_channel + column, step,
                      runs);
  }

  int first_channel;
  Steps steps;

 private:
  static constexpr int kParts = Operand<Config>::kParts;

  KJ_DEVICE const T* element(const void* data, i64 row_offset, int step, int column, bool exists) const {
    column += step / kTaps<Config> * kChunk * kParts;
    return exists && column < args_.depth * kParts ? static_cast<const T*>(data) + row_offset + column
                                                   : nullptr;
  }

  // A pixel's first tap.
  struct Corner {
    i64 offset;
    int y;
    int x;
  };

  const GemmArgs& args_;
  u32 split_;
  u32 own_position_;
  u32 first_place_;
  int rows_;
  Corner own_[kOwnRows];
};

}  // namespace kj::conv
