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

  // A thread has one run of channels in kFoldRows rows, which share where its taps lie. kSplit says that the
  // source is in a bf16x3 form.
  template <class T, bool kSplit>
  static KJ_DEVICE void fold(const FoldJob& job, u32 block) {
    u32 index = block * kThreads + thread_index();
    if (index >= job.threads) return;
    const int first = take_axis(index, Config::kPaddedChannels / kRun) * kRun;
    const u32 x = take_axis(index, job.grid.width);
    const u32 first_y = take_axis(index, job.bands) * kFoldRows;
    const u32 first_place = (index * job.grid.height + first_y) * job.grid.width + x;
    const int z = static_cast<int>(take_axis(index, job.frames)) - job.before[0];
    const int top = first_y * Config::kStrideY - job.before[1];
    const int left = x * Config::kStrideX - job.before[2];
    const auto within = [&](int axis, int at) {
      return static_cast<u32>(at) < static_cast<u32>(job.extents[axis]);
    };
    const i64* strides = job.source.strides;
    const T* corner = static_cast<const T*>(job.source.data) + index * strides[0] + z * strides[2] +
                      top * strides[3] + left * strides[4];

    Vector<T, kSplit ? 2 : 1> taps[kFoldRows][kRun];
    KJ_UNROLL
    for (int i = 0; i < kRun; ++i) {
      u32 down = first + i;
      const u32 channel = take_axis(down, Config::kChannels);
      const u32 right = take_axis(down, Config::kKernelWidth);
      const bool exists = down < Config::kFoldedRows && within(0, z) && within(2, left + right);
      const T* source = corner + channel * strides[1] + down * strides[3] + right * strides[4];
      KJ_UNROLL
      for (int y = 0; y < kFoldRows; ++y) {
        const int parts = exists && within(1, top + y * Config::kStrideY + down) ? 2 : 0;
        taps[y][i] = taps[y][i].gather(source + y * Config::kStrideY * strides[3], kBf16x3Run, parts);
      }
    }
    KJ_UNROLL
    for (int y = 0; y < kFoldRows; ++y) {
      Floats<kRun> values;
      KJ_UNROLL
      for (int i = 0; i < kRun; ++i) {
        taps[y][i].drop_conversions();  // or each load would wait to be converted under its own predicate
        const auto parts = taps[y][i].floats();
        values[i] = kSplit ? parts[0] + parts[kSplit] : parts[0];
      }
      if (first_y + y < job.grid.height)
        Operand<Config>::write(job.folded, first_place + y * job.grid.width, Config::kPaddedChannels, first,
                               values);
    }
  }
};

}  // namespace kj::conv
