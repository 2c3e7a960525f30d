// The accumulator layout of AMD's 16 x 16 tiles, as amd.h arranges it for every generation.
//
// A wave is groups of 16 lanes. Lane l has row l % 16, and its group has 4 adjacent columns of every
// kRunSpan. So a lane's values are its runs already. m16n8.h documents the members.
#pragma once

#include "device/vector.h"

namespace kj::mma {

template <int kWaveLanes>
struct M16N16 {
  static constexpr int kLanes = kWaveLanes;
  static constexpr int kRows = 16;
  static constexpr int kRowsPerLane = 1;
  static constexpr int kGroups = kLanes / kRows;
  static constexpr int kRunSpan = 4 * kGroups;

  static KJ_DEVICE constexpr int values_in(int columns) { return columns / kGroups; }
  static KJ_DEVICE constexpr int columns_in(int values) { return values * kGroups; }

  static KJ_DEVICE int warp() { return thread_index() / kLanes; }
  static KJ_DEVICE int lane() { return thread_index() % kLanes; }
  static KJ_DEVICE int lane_in_row() { return thread_index() / kRows % kGroups; }  // its group

  static KJ_DEVICE int row(int nth) { return thread_index() % kRows + kRows * nth; }
  static KJ_DEVICE int first_column() { return 4 * lane_in_row(); }
  static KJ_DEVICE constexpr int row_of(int /*i*/) { return 0; }
  static KJ_DEVICE constexpr int column_of(int i) { return i / 4 * kRunSpan + i % 4; }
  static KJ_DEVICE constexpr int place_in_row(int i) { return i; }

  static KJ_DEVICE int values_before(int columns) {
    return columns / kRunSpan * 4 + lesser(columns % kRunSpan, 4);
  }

  static KJ_DEVICE float row_sum(float value) {
    if constexpr (kGroups == 4) value += exchange<32>(value);
    return value + exchange<16>(value);
  }

  static KJ_DEVICE float row_max(float value) {
    if constexpr (kGroups == 4) value = maximum(value, exchange<32>(value));
    return maximum(value, exchange<16>(value));
  }

  static KJ_DEVICE Floats<4> run(const float* values, int /*nth*/) {
    return {{values[0], values[1], values[2], values[3]}};
  }
  static KJ_DEVICE int run_column() { return first_column(); }

  template <class T>
  static KJ_DEVICE Vector<T, 4> rounded_run(const float* values, int nth, float factor) {
    return Vector<T, 4>::round(run(values, nth).times(factor));
  }
};

}  // namespace kj::mma
