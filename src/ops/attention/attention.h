// Fused multi-head attention, forward only.
#pragma once

#include "attention/args.h"
#include "ops/attention/schema.h"
#include "ops/common/fields.h"

namespace kjit::attention {

// Kernels add two lengths and a window, and count rows and blocks, in 31 bits.
inline constexpr int64_t kMaxLength = int64_t{1} << 29;
inline constexpr int64_t kMaxRows = int64_t{1} << 30;

// Of every row, in bytes up to kWidestAccess. It is 0 if a stride is negative or past TMA's reach.
inline int64_t row_alignment(const kj::attention::View& view, int64_t element_size) {
  constexpr int64_t kTmaReach = int64_t{1} << 40;
  const int64_t bits = (view.outer_stride | view.head_stride | view.token_stride) * element_size;
  return bits < 0 || bits >= kTmaReach ? 0 : alignment_of(reinterpret_cast<uintptr_t>(view.data) | bits);
}

constexpr Field head_dim_field(std::string_view name, int slot, bool required) {
  return {.name = name, .slot = slot, .min = 8, .max = 576, .step = 8, .required = required};
}
inline constexpr Field kHeadDimField = head_dim_field("width", kHeadDim, true).aliased("head_dim");
inline constexpr Field kHeadsField{.name = "heads", .slot = kHeads, .max = 1 << 16, .required = true};
inline constexpr Field kPageSizeField{.name = "page_size", .slot = kPageSize, .min = 0, .max = 1 << 20};

// A mask's dtype for each value of kMaskKind.
inline constexpr std::array<kj_dtype, 5> kMaskDtypes{kNoDtype, KJ_F32, KJ_F16, KJ_BF16, KJ_BOOL};

// The query heads of one KV head.
inline int64_t gqa_group_of(const Problem& problem) {
  return problem.compiled[kHeads] / problem.compiled[kKvHeads];
}

inline kj_dtype q_dtype_of(const Problem& problem) {
  return problem.compiled[problem.compiled[kFp8Queries] != 0 ? kKvDtype : kDtype];
}

// What 16-bit tensor cores multiply, or f32 if the call does not allow them.
inline kj_dtype operand_dtype(const Problem& problem) {
  if (problem.compiled[kRounded] == 0) return problem.compiled[kDtype];
  return problem.compiled[kKvDtype] == KJ_F16 ? KJ_F16 : KJ_BF16;
}

// Refuses compiled fields that do not go together, in the words of a call.
void require_consistent(const Problem& problem);

std::span<const Variant> all_variants();

// A lone query stands at the last key, where `causal` hides nothing, so calls with and without it share the
// causal kernel. A batch-invariant call keeps the kernel that it has beside longer sequences.
inline void share_lone_query_kernel(Problem& problem) {
  if (problem.sizes[kSeqlenQ] == 1 && problem.compiled[kBatchInvariant] == 0) problem.compiled[kCausal] = 1;
}

class AttentionOp final : public Op {
 public:
  AttentionOp();

  void validate(CheckedCall& checked) const override;
  void check_indices(CheckedCall& checked, const ReadDevice& read) const override;
  void complete(Problem& problem) const override;
  [[nodiscard]] std::vector<ProblemRange> cover(const ProblemRange& stated) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const override;
};

}  // namespace kjit::attention
