// Arithmetic on indices.
#pragma once

#include "device/convert.h"
#include "device/divisor.h"

namespace kj {

// In a grid whose blocks come in lines.
KJ_DEVICE u32 block_index() { return block_y() * kBlocksPerLine + block_x(); }

KJ_DEVICE int wave_index() { return thread_index() / kWaveSize; }
KJ_DEVICE int lane_index() { return thread_index() % kWaveSize; }

KJ_DEVICE constexpr int ceil_div(int count, int step) { return (count + step - 1) / step; }
KJ_DEVICE constexpr int round_up(int count, int step) { return ceil_div(count, step) * step; }

KJ_DEVICE u32 quotient(u32 n, Reciprocal32 reciprocal) {
  return static_cast<u32>(u64{n} * reciprocal.multiplier >> reciprocal.shift);
}

KJ_DEVICE u64 quotient(u64 n, const Divisor& divisor) {
  return (multiply_high(n, divisor.multiplier) + n) >> divisor.shift;
}

// Takes the fastest axis off an index.
KJ_DEVICE u32 take_axis(u32& index, u32 extent) {
  const u32 position = index % extent;
  index /= extent;
  return position;
}

// For an index below 2^31.
KJ_DEVICE u32 take_axis(u32& index, const Divisor32& extent) {
  const u32 whole = index;
  index = quotient(whole, extent.reciprocal());
  return whole - index * extent;
}

}  // namespace kj
