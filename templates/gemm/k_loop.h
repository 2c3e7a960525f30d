// What the mainloops share about the loop over K, which goes in steps.
//
// A mainloop is a kernel, over a Config and
//   an Atom       the matrix instruction: see mma/shapes.h
//   a Loader      the kernel's Args, a block's work tiles, and where their operands lie
//   an Epilogue   store(args, work_tile, row, column, step, runs), for runs of 4 columns that are `step`
//   apart
// Config has Operand, kBlockM, kBlockN, kStages, kSharedBytes and kBf16x3.
#pragma once

#include "device/indexing.h"

namespace kj::gemm {

// Tensor cores round each sum towards zero, which over a long K is more than f32's contract allows. So
// bf16x3 promotes its accumulators with plain additions after this many steps.
inline constexpr int kStepsPerPromotion = 9;

template <class T>
inline constexpr bool kIsAddress = false;
template <class T>
inline constexpr bool kIsAddress<T*> = true;

// Such an Epilogue gets all of a lane's rows at once, through store_rows(), so that it can reduce over them.
template <class Epilogue>
inline constexpr bool kTakesAllRows = false;

// Among the warps of a block that have the same columns.
struct WarpPlace {
  int nth;
  int count;
};

struct Steps {
  int begin;
  int end;
};

// One split's share of `count` steps, under split-K.
template <class Splits>
KJ_DEVICE Steps share_of(u32 count, u32 split, const Splits& splits) {
  if (splits == 1) return {0, static_cast<int>(count)};  // a division is a long wait at a block's start
  const u32 longer = take_axis(count, splits);
  const auto border = [&](u32 nth) { return static_cast<int>(nth * count + lesser(nth, longer)); };
  return {border(split), border(split + 1)};
}

template <int N>
KJ_DEVICE void promote(float (&to)[N], float (&from)[N]) {
  KJ_UNROLL
  for (int i = 0; i < N; ++i) {
    to[i] += from[i];
    from[i] = 0;
  }
}

// mma(a, b) for each pair of a step's kSlices slices of K that meet. In bf16x3, high and low parts alternate,
// and low times low is left out.
template <bool kBf16x3, int kSlices, class Mma>
KJ_DEVICE void for_each_mma(Mma mma) {
  KJ_UNROLL
  for (int slice = 0; slice < kSlices; ++slice) {
    const int high = kBf16x3 ? slice / 2 * 2 : slice;
    mma(slice, high);
    if (kBf16x3 && slice == high) mma(slice, high + 1);
  }
}

}  // namespace kj::gemm
