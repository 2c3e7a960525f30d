// For stems and patch embeddings, whose few channels would leave most of each step of K empty.
//
// A folded pixel has, as its channels, a whole row of taps for each of the kFoldedRows input rows that one
// stride covers. What remains is a kernel of one column with stride 1: 7x7 with stride 2 on 3 channels
// becomes 4x1 on 42, and 16x16 with stride 16 becomes 1x1 on 768. Weights fold as an input does.
#pragma once

#include "conv/spots.h"

namespace kj::conv {

template <class Config>
struct Fold {
  using Args = FoldArgs;
  static constexpr int kThreads = kSpotThreads;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    if (block_index() < args.input_blocks) return fold<typename Config::X, false>(args.input, block_index());
    fold<typename Config::Weight, Config::kSplitWeights>(args.weights, block_index() - args.input_blocks);
  }

 private:
  static constexpr int kRun = 8;

  // kSplit says that the source is in a bf16x3 form.
  template <class T, bool kSplit>
  static KJ_DEVICE void fold(const FoldJob& job, u32 block) {
    u32 place = block * kThreads + thread_index();
    if (place >= job.runs) return;
    const int first = take_axis(place, Config::kPaddedChannels / kRun) * kRun;
    const Pixel pixel = pixel_at(job.grid, place);
    u32 video = pixel.image;
    const int z = static_cast<int>(take_axis(video, job.frames)) - job.before[0];
    const int top = pixel.y * Config::kStrideY - job.before[1];
    const int left = pixel.x * Config::kStrideX - job.before[2];
    const auto within = [&](int axis, int at) {
      return static_cast<u32>(at) < static_cast<u32>(job.extents[axis]);
    };
    const i64* strides = job.source.strides;
    const i64 corner = video * strides[0] + z * strides[2] + top * strides[3] + left * strides[4];

    Floats<kRun> values{};
    KJ_UNROLL
    for (int i = 0; i < kRun; ++i) {
      u32 down = first + i;
      const u32 channel = take_axis(down, Config::kChannels);
      const u32 right = take_axis(down, Config::kKernelWidth);
      if (down >= Config::kFoldedRows || !within(0, z) || !within(1, top + down) || !within(2, left + right))
        continue;
      const T* source = static_cast<const T*>(job.source.data) + corner + channel * strides[1] +
                        down * strides[3] + right * strides[4];
      values[i] = kSplit ? value_at(source) + value_at(source + kBf16x3Run) : value_at(source);
    }
    Operand<Config>::write(job.folded, place, Config::kPaddedChannels, first, values);
  }
};

}  // namespace kj::conv
