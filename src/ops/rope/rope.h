// RoPE, with the norm before it and the cache's write after it. Widths are compiled in; counts are not.
#pragma once

#include "ops/common/fields.h"
#include "ops/common/single_choice_op.h"
#include "ops/rope/schema.h"
#include "rope/args.h"

namespace kjit::rope {

namespace device = kj::rope;

inline constexpr int64_t kMaxHeadDim = 1024;
inline constexpr int64_t kMaxHeads = 1 << 10;
inline constexpr int64_t kMaxTokens = 1 << 21;  // so that the heads of all count in 32 bits
inline constexpr int64_t kMaxSlots = INT32_MAX;
inline constexpr int64_t kRun = 4;  // the elements in an aligned access

// Refuses compiled fields that do not go together, in the words of a call.
void require_consistent(const Problem& problem);
// Whether every width is whole pairs of runs.
bool may_be_aligned(const Problem& problem);

class RopeOp final : public SingleChoiceOp {
 public:
  RopeOp();

  void validate(CheckedCall& checked) const override;
  void check_indices(CheckedCall& checked, const ReadDevice& read) const override;
  void complete(Problem& problem) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
};

}  // namespace kjit::rope
