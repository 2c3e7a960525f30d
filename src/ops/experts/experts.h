// A mixture of experts. Its two GEMMs are linear's, grouped, and so are its variants.
#pragma once

#include "experts/args.h"
#include "ops/experts/schema.h"
#include "ops/linear/linear.h"

namespace kjit::experts {

namespace device = kj::experts;

inline constexpr int64_t kMaxWidth = 1 << 16;
inline constexpr int64_t kWidthStep = 16;
inline constexpr int64_t kMaxExperts = 1024;
inline constexpr int64_t kMaxTopK = device::kTokenLanes;
inline constexpr int64_t kMaxTokens = 1 << 18;  // so that the GEMMs' rows stay under 2^24

// The problem of `linear` that multiplies by gate_up, or by down.
Problem gemm_of(const Problem& problem, Tensor weight);

// Refuses compiled fields that do not go together, in the words of a call.
void require_consistent(const Problem& problem);

struct Notes {
  device::Args args;
  kj::linear::GateTerms gate;
};

class ExpertsOp final : public Op {
 public:
  ExpertsOp();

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

// Positions in Op::kernels. Route is there if the call has router_logits.
enum KernelIndex : uint8_t { kGateUpGemm, kDownGemm, kRank, kGather, kCombine, kRoute };

}  // namespace kjit::experts
