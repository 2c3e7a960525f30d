// GroupNorm in NCHW and NHWC. InstanceNorm and mean-variance normalization are cases of it.
#pragma once

#include "group_norm/args.h"
#include "ops/group_norm/schema.h"

namespace kjit::group_norm {

// Kernels count a group's elements and a grid's blocks in 31 bits.
inline constexpr int64_t kMaxGroupElements = (int64_t{1} << 31) - 1;
inline constexpr int64_t kMaxGroupsInBatch = int64_t{1} << 28;

inline Layout layout_of(const Problem& problem) { return static_cast<Layout>(problem.compiled[kLayout]); }
inline int64_t group_channels(const Problem& problem) {
  return problem.compiled[kGroups] == 0 ? 0 : problem.compiled[kChannels] / problem.compiled[kGroups];
}
// Read once and written once.
inline double bytes_moved(const Problem& problem) {
  return 2 * static_cast<double>(problem.sizes[kBatch]) * problem.compiled[kChannels] *
         static_cast<double>(problem.sizes[kPixels] * element_size(problem));
}

std::span<const Variant> all_variants();

class GroupNormOp final : public Op {
 public:
  GroupNormOp();

  void validate(CheckedCall& checked) const override;
  void check_indices(CheckedCall& checked, const ReadDevice& read) const override;
  void complete(Problem& problem) const override;
  [[nodiscard]] std::vector<ProblemRange> cover(const ProblemRange& stated) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::optional<Solution> generic(const Problem& problem) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const override;
};

}  // namespace kjit::group_norm
