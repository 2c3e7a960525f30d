// The linear layer. Both of the weight's sizes and the whole epilogue are compiled in; the token count is
// not.
#pragma once

#include "linear/args.h"
#include "ops/common/fields.h"
#include "ops/linear/schema.h"

namespace kjit::linear {

namespace device = kj::linear;
using device::kStepK;

inline constexpr int64_t kMaxFeatures = 1 << 20;
inline constexpr int64_t kMaxTokens = 1 << 24;
inline constexpr int64_t kMaxOutputs = int64_t{1} << 34;  // kernels count tiles in 32 bits

// Indexed by kj_linear_form.
inline constexpr std::array<std::string_view, 5> kFormWords{"plain", "int4_g32", "int4_g64", "int4_g128",
                                                            "mxfp4"};

inline constexpr std::array<std::string_view, 4> kWeightScalingWords{"none", "tensor", "channel", "block"};

inline bool is_prepared(const Problem& problem) { return problem.compiled[kForm] != device::kPlain; }
inline bool has_norm(const Problem& problem) { return problem.compiled[kNormDtype] != kNoDtype; }
inline bool has_dynamic_scales(const Problem& problem) { return problem.compiled[kQuantization] > kStatic; }
inline int64_t halves_of(const Problem& problem) { return problem.compiled[kGated] != 0 ? 2 : 1; }
inline int64_t weight_rows_of(const Problem& problem) {
  return halves_of(problem) * problem.compiled[kOutFeatures];
}
inline int64_t steps_of(const Problem& problem) { return ceil_div(problem.compiled[kInFeatures], kStepK); }

// Of an output that is neither quantized nor asked for in f32.
inline kj_dtype usual_out_dtype(kj_dtype x) { return kE4m3.has(x) ? KJ_BF16 : x; }

// Refuses compiled fields that do not go together, in the words of a call.
void require_consistent(const Problem& problem);
// Whether the rows of x and the weights can be whole vectors at all.
bool may_be_aligned(const Problem& problem);

// From gate_limit, gate_alpha and up_offset, in that order. Empty if all have their defaults.
std::optional<device::GateTerms> gate_terms_of(const Scalar* numbers);

std::span<const Variant> all_variants();

class LinearOp final : public Op {
 public:
  LinearOp();

  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;
  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<ProblemRange> companions(const ProblemRange& range,
                                                     const Choice& choice) const override;
};

}  // namespace kjit::linear
