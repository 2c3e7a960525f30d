// attention_examples.cpp makes its calls, and attention_reference.cpp has their answers.
#pragma once

#include "harness/harness.h"
#include "ops/attention/attention.h"

namespace kjit::attention {

class AttentionHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  [[nodiscard]] Problem stand_in(const Problem& problem) const override;
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;
};

}  // namespace kjit::attention
