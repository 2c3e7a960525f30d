// How a warp of 32 lanes holds 16 rows of a matrix product, as every tensor-core instruction leaves them.
//
// The four lanes of a quad share two rows, 8 apart. Of each 8 columns a lane has two, so sum i of its array
// is in row fragment_row(half_of(i)) and in column fragment_column() + column_of(i).
#pragma once

#include "device/vector.h"

namespace kj {

// Where a wave has 64 lanes, it is two warps.
inline constexpr int kWarpSize = 32;
inline constexpr int kFragmentRows = 16;

KJ_DEVICE int warp_index() { return thread_index() / kWarpSize; }
KJ_DEVICE int warp_lane() { return thread_index() % kWarpSize; }
KJ_DEVICE int quad_lane() { return thread_index() % 4; }

KJ_DEVICE int fragment_row(int half) { return warp_lane() / 4 + 8 * half; }
KJ_DEVICE int fragment_column() { return 2 * quad_lane(); }
KJ_DEVICE constexpr int half_of(int i) { return i / 2 % 2; }
KJ_DEVICE constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }

// Of two times 8 columns, four neighbours in one row, from run_column() on: even lanes get them from
// `first`. A quad's runs fill whole sectors of memory, which its pairs would not. The whole wave must call
// it.
KJ_DEVICE Floats<4> run_of(const float* first, const float* second, int half) {
  const bool odd = quad_lane() % 2 != 0;
  Floats<4> run;
  KJ_UNROLL
  for (int i = 0; i < 2; ++i) {
    const float left = first[2 * half + i];
    const float right = second[2 * half + i];
    const float traded = exchange<1>(odd ? left : right);
    run[i] = odd ? traded : left;
    run[2 + i] = odd ? right : traded;
  }
  return run;
}

// The same run times a factor, rounded. Rounding first halves what the lanes trade.
template <class T>
KJ_DEVICE Vector<T, 4> rounded_run_of(const float* sums, int half, float factor) {
  float scaled[8];
  KJ_UNROLL
  for (int i = 0; i < 8; ++i) scaled[i] = sums[i] * factor;
  if constexpr (sizeof(T) == 4) {
    return Vector<T, 4>::round(run_of(scaled, scaled + 4, half));
  } else {
    const bool odd = quad_lane() % 2 != 0;
    const u32 left = pack_pair<T>(scaled[2 * half], scaled[2 * half + 1]);
    const u32 right = pack_pair<T>(scaled[4 + 2 * half], scaled[5 + 2 * half]);
    const u32 traded = bits_of(exchange<1>(float_from_bits(odd ? left : right)));
    return {{odd ? traded : left, odd ? right : traded}};
  }
}

KJ_DEVICE int run_column() { return quad_lane() % 2 * 8 + quad_lane() / 2 * 4; }

// The sums as the left operand of another product: four words for each 16 columns.
template <class T, int N>
KJ_DEVICE void round_to_operand(const float (&sums)[N], u32 (&words)[N / 2]) {
  KJ_UNROLL
  for (int i = 0; i < N / 2; ++i) words[i] = pack_pair<T>(sums[2 * i], sums[2 * i + 1]);
}

}  // namespace kj
