// Partial statistics: what reduce.h adds up for each kind of norm.
//
// Squares overflow f32 from 2^64 up, where the norm itself is still finite. A total that has `overflowed` is
// gathered again from the values times kShrink. Between two kernels, such a partial is `marked` by a sign,
// and `in_unit` gives any stored partial as if it had been gathered times 1, or times kShrink.
#pragma once

#include "device/reduce.h"
#include "device/vector.h"

namespace kj {

// No f16 does, even times another.
template <class T>
inline constexpr bool kSquareMayOverflow = kPresent<T> && !kSame<T, f16>;

// RMSNorm's statistic.
struct SumOfSquares {
  float squares;

  static KJ_DEVICE SumOfSquares empty() { return {}; }

  // Takes in a thread's kNth vector, counting from one.
  template <int N>
  KJ_DEVICE void add(const Floats<N>& values, int nth) {
    float halves[2] = {};  // two chains of additions, each half as long
    KJ_UNROLL
    for (int i = 0; i < N; ++i) halves[i % 2] = fma(values[i], values[i], halves[i % 2]);
    squares = nth == 1 ? halves[0] + halves[1] : squares + (halves[0] + halves[1]);
  }

  KJ_DEVICE void absorb(const SumOfSquares& other) { squares += other.squares; }
  KJ_DEVICE void extend(const SumOfSquares& other) { absorb(other); }

  KJ_DEVICE bool overflowed(float limit = kLargest<f32>) const { return !(squares < limit); }
  KJ_DEVICE SumOfSquares marked() const { return {-squares}; }
  KJ_DEVICE SumOfSquares in_unit(float unit) const {
    if (squares < 0.0F) return {unit == kShrink ? -squares : kLargest<f32>};
    return {squares * unit * unit};
  }

  template <int kLanes, bool kEven>
  KJ_DEVICE SumOfSquares across_lanes() const {
    return {kLanes == kWaveSize ? hurried_lane_sum<kLanes>(squares) : lane_sum<kLanes>(squares)};
  }
};

// LayerNorm's and GroupNorm's statistic: Welford's partial, with the mean in two parts, pivot + sum / count.
//
// One float cannot hold the mean of values like 100 ± 0.01 closely enough to centre them. Deviations from
// a nearby pivot are exact, so they lose nothing to a common offset and are all zero in a constant row.
// Moving the pivot is exact algebra wherever it goes; keeping it near the mean is what avoids cancellation.
struct alignas(16) Moments {
  float count;
  float pivot;
  float sum;      // of x - pivot
  float squares;  // of x - pivot

  static KJ_DEVICE Moments empty() { return {}; }

  template <int N>
  KJ_DEVICE void add(const Floats<N>& values, int nth) {
    if (nth == 1) pivot = values[0];
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      const float deviation = values[i] - pivot;
      sum += deviation;
      squares = fma(deviation, deviation, squares);
    }
    count = static_cast<float>(nth * N);
    // The mean of the first half is close enough for the second, so the pivot moves less and less often.
    if ((nth & (nth - 1)) == 0) centre(1.0F / static_cast<float>(nth * N));
  }

  KJ_DEVICE void move_pivot(float to) {
    const float step = to - pivot;
    const float moved_sum = fma(-count, step, sum);
    squares = fma(-step, sum + moved_sum, squares);
    sum = moved_sum;
    pivot = to;
  }

  KJ_DEVICE void centre(float inverse_count) { move_pivot(fma(sum, inverse_count, pivot)); }

  // For a few partials of like size, where this one's pivot serves them all.
  KJ_DEVICE void absorb(Moments other) {
    other.move_pivot(pivot);
    count += other.count;
    sum += other.sum;
    squares += other.squares;
  }

  // For a running total, whose pivot has to follow the mean.
  KJ_DEVICE void extend(const Moments& other) {
    const float share = other.count * approximate_reciprocal(count + other.count);
    move_pivot(count == 0.0F ? other.pivot : fma(other.pivot - pivot, share, pivot));
    absorb(other);
  }

  KJ_DEVICE bool overflowed(float limit = kLargest<f32>) const { return !(absolute(squares) < limit); }
  KJ_DEVICE Moments marked() const { return {-count, pivot, sum, squares}; }
  KJ_DEVICE Moments in_unit(float unit) const {
    if (count < 0.0F) return {-count, pivot, sum, unit == kShrink ? squares : float_from_bits(0x7F800000)};
    return {count, pivot * unit, sum * unit, squares * unit * unit};
  }

  // Threads fill up from the first lane, so its pivot is a real one whenever any is.
  template <int kLanes, bool kEven>
  KJ_DEVICE Moments across_lanes() const {
    if constexpr (kLanes == 1) return *this;
    Moments own = *this;
    own.move_pivot(first_lane<kLanes>(pivot));
    Moments total{kEven ? count * kLanes : lane_sum<kLanes>(count), own.pivot, lane_sum<kLanes>(own.sum),
                  lane_sum<kLanes>(own.squares)};
    // Less than a wave of full lanes is a whole team, so nothing more will be merged with it.
    if constexpr (!kEven || kLanes == kWaveSize) {
      total.centre(approximate_reciprocal(total.count > 1.0F ? total.count : 1.0F));
    }
    return total;
  }
};

}  // namespace kj
