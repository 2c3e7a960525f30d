#pragma once

#include "harness/harness.h"
#include "ops/linear/linear.h"

namespace kjit::linear {

class LinearHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  [[nodiscard]] Problem stand_in(const Problem& problem) const override;
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;
};

// Random weights in a prepared form, whose sums over a row of normal values stay near 1.
ExampleTensor example_prepared(const device::PreparedRow& row, int64_t rows);
// Weight k of the prepared row with these bytes.
double prepared_weight(const device::PreparedRow& row, const double* bytes, int64_t k);
// `terms` are gate_limit, gate_alpha and up_offset.
double gated(kj_activation activation, const Scalar* terms, double gate, double up);

// Where a prepared row has the code of weight k, counted in nibbles.
constexpr int64_t nibble_of(int64_t k) {
  const int64_t word = k / 128 * 16 + k % 32 / 8 * 4 + k % 128 / 32;
  return 8 * word + k % 8 / 2 + k % 2 * 4;
}

// Bits that look random, for data that is no number.
constexpr uint32_t scrambled(int64_t position) {
  const uint64_t mixed = (position + 1) * 0x9E3779B97F4A7C15ULL;
  return (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9ULL >> 32;
}

}  // namespace kjit::linear
