// The accumulator layout of mma.sync's m16n8 tiles, which wgmma repeats in each warp.
//
// The four lanes of a quad share two rows, 8 apart, and each has two adjacent columns of every 8. Value i of
// a lane is in its row row(row_of(i)), and in column first_column() + column_of(i).
#pragma once

#include "device/reduce.h"
#include "device/vector.h"
#include "mma/shapes.h"

namespace kj::mma {

struct M16N8 {
  static constexpr int kLanes = 32;  // a wave of 64 is two such warps
  static constexpr int kRows = 16;
  static constexpr int kRowsPerLane = 2;
  // Of every kRunSpan columns, a lane stores 4 adjacent ones in each of its rows: a run.
  static constexpr int kRunSpan = 16;

  // The values that a lane holds of so many columns.
  static KJ_DEVICE constexpr int values_in(int columns) { return columns * kRows / kLanes; }
  static KJ_DEVICE constexpr int columns_in(int values) { return values * kLanes / kRows; }

  static KJ_DEVICE int warp() { return thread_index() / kLanes; }
  static KJ_DEVICE int lane() { return thread_index() % kLanes; }
  static KJ_DEVICE int lane_in_row() { return thread_index() % 4; }

  // This lane's nth row. Past kRowsPerLane it goes on into the tiles below.
  static KJ_DEVICE int row(int nth) { return lane() / 4 + 8 * nth; }
  static KJ_DEVICE int first_column() { return 2 * lane_in_row(); }
  static KJ_DEVICE constexpr int row_of(int i) { return i / 2 % 2; }
  static KJ_DEVICE constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
  // Counts a lane's values of one row.
  static KJ_DEVICE constexpr int place_in_row(int i) { return i / 4 * 2 + i % 2; }

  // Those of them that lie fewer than `columns` past first_column(). For a negative count it is at most 0.
  static KJ_DEVICE int values_before(int columns) { return (columns >> 3) * 2 + lesser(columns & 7, 2); }

  // Over the lanes that share a row. The whole wave must call these, and the shuffles below.
  static KJ_DEVICE float row_sum(float value) { return lane_sum<4>(value); }
  static KJ_DEVICE float row_max(float value) {
    value = maximum(value, exchange<1>(value));
    return maximum(value, exchange<2>(value));
  }

  // This lane's run in its nth row, from the values of kRunSpan columns. Runs fill whole sectors of memory,
  // which pairs of columns would not.
  static KJ_DEVICE Floats<4> run(const float* values, int nth) { return trade(values, values + 4, nth); }
  static KJ_DEVICE int run_column() { return lane_in_row() % 2 * 8 + lane_in_row() / 2 * 4; }

  // The same run times a factor, rounded. Rounding first halves what the lanes shuffle.
  template <class T>
  static KJ_DEVICE Vector<T, 4> rounded_run(const float* values, int nth, float factor) {
    float scaled[8];
    KJ_UNROLL
    for (int i = 0; i < 8; ++i) scaled[i] = values[i] * factor;
    if constexpr (sizeof(T) == 4) {
      return Vector<T, 4>::round(run(scaled, nth));
    } else {
      const bool odd = lane_in_row() % 2 != 0;
      const u32 first = pack_pair<T>(scaled[2 * nth], scaled[2 * nth + 1]);
      const u32 second = pack_pair<T>(scaled[4 + 2 * nth], scaled[5 + 2 * nth]);
      const u32 traded = bits_of(exchange<1>(float_from_bits(odd ? first : second)));
      return {{odd ? traded : first, odd ? second : traded}};
    }
  }

  // Another way to deal out the runs of two accumulators with the same columns: a lane takes two runs of one,
  // and not one of each. So a store covers twice the rows, for an output whose rows are adjacent in memory.
  struct Paired {
    static KJ_DEVICE int accumulator() { return lane_in_row() % 2; }
    static KJ_DEVICE int run_column(int which) { return which * 8 + M16N8::run_column() % 8; }
    static KJ_DEVICE Floats<4> run(const float* first, const float* second, int which, int nth) {
      return trade(first + 4 * which, second + 4 * which, nth);
    }
  };

  // An accumulator as the A operand of the next MMA, which has the same layout in pairs.
  template <class T, int N>
  static KJ_DEVICE void to_operand(const float (&values)[N], u32 (&words)[N / 2]) {
    KJ_UNROLL
    for (int i = 0; i < N / 2; ++i) words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
  }

  // The same for an 8-bit A, whose lanes want 4 adjacent columns. It takes no shuffle if B has each 16 of K
  // in the order 0 1 8 9 2 3 10 11 and so on.
  template <class T, int N>
  static KJ_DEVICE void to_operand(const float (&values)[N], u32 (&words)[N / 4]) {
    KJ_UNROLL
    for (int i = 0; i < N / 4; ++i) {
      const float* first = values + i / 2 * 8 + i % 2 * 2;
      words[i] = Vector<T, 4>::round({{first[0], first[1], first[4], first[5]}}).words[0];
    }
  }

 private:
  // Shuffles two m16n8 accumulators between lane pairs, so that each lane holds 4 consecutive columns of a
  // row for one vector store. Even lanes take the first tile.
  static KJ_DEVICE Floats<4> trade(const float* first, const float* second, int nth) {
    const bool odd = lane_in_row() % 2 != 0;
    Floats<4> columns;
    KJ_UNROLL
    for (int i = 0; i < 2; ++i) {
      const float of_first = first[2 * nth + i];
      const float of_second = second[2 * nth + i];
      const float traded = exchange<1>(odd ? of_first : of_second);
      columns[i] = odd ? traded : of_first;
      columns[2 + i] = odd ? of_second : traded;
    }
    return columns;
  }
};

}  // namespace kj::mma
