// Pieces of every op's examples.
#pragma once

#include <cmath>
#include <numbers>
#include <random>
#include <span>

#include "harness/example.h"
#include "ops/common/images.h"

namespace kjit {

// For what a problem leaves open. With seed 0 every throw is 0, which stands for the plainest way.
class Dice {
 public:
  explicit Dice(uint64_t seed) : varied_(seed != 0), random_(seed) {}

  int64_t below(int64_t count) { return varied_ ? static_cast<int64_t>(random_() % count) : 0; }
  bool sometimes() { return below(2) == 1; }

 private:
  bool varied_;
  std::mt19937_64 random_;
};

inline ExampleTensor dense_example(kj_dtype dtype, std::span<const int64_t> shape) {
  return {kj_contiguous(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.data())};
}

inline ExampleTensor example_images(kj_dtype dtype, std::span<const int64_t> shape, Layout layout,
                                    int64_t gap = 0) {
  return {images_view(dtype, shape, layout, gap)};
}

// Where an element of `whole` finds its own in a tensor that broadcasts to it, both in row-major order.
inline size_t broadcast_position(const kj_tensor& tensor, const kj_tensor& whole, size_t position) {
  size_t own = 0;
  size_t step = 1;
  for (int from_last = 1; from_last <= tensor.rank; ++from_last) {
    const auto extent = static_cast<size_t>(whole.shape[whole.rank - from_last]);
    const auto own_extent = static_cast<size_t>(tensor.shape[tensor.rank - from_last]);
    own += position % extent % own_extent * step;
    position /= extent;
    step *= own_extent;
  }
  return own;
}

// With no default, so that a new activation does not compile until it has a reference.
inline double activated(kj_activation activation, double x) {
  switch (static_cast<decltype(KJ_ACTIVATION_NONE)>(activation)) {
    case KJ_ACTIVATION_NONE: break;
    case KJ_ACTIVATION_SILU: return x / (1 + std::exp(-x));
    case KJ_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case KJ_ACTIVATION_GELU: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case KJ_ACTIVATION_GELU_TANH:
      return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return x;
}

// What rounding once to `dtype` allows. The absolute terms cover results that cancel.
inline Tolerance tolerance_of(kj_dtype dtype) {
  if (dtype == KJ_F32) return {.relative_l2 = 2e-6, .absolute = 2e-7};
  return {.ulps = 0.51, .absolute = is_quantized(dtype) ? 2e-3 : 1e-5};
}

}  // namespace kjit
