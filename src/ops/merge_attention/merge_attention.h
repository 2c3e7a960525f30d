// Merges attention outputs over disjoint sets of keys, by their log-sum-exp.
#pragma once

#include "merge_attention/args.h"
#include "ops/common/fields.h"
#include "ops/merge_attention/schema.h"

namespace kjit::merge_attention {

// As attention's, so that whatever it gives can be merged.
inline constexpr Field kHeadDimField{
    .name = "head_dim", .slot = kHeadDim, .min = 8, .max = 576, .step = 8, .required = true};
inline constexpr Field kRowsField = size_field("rows", kRows, int64_t{1} << 30);
inline constexpr Field kPartsField = size_field("parts", kParts, 1 << 16);

class MergeAttentionOp final : public Op {
 public:
  MergeAttentionOp();

  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& /*problem*/, const Target& /*target*/) const override {
    return 0;
  }
};

}  // namespace kjit::merge_attention
