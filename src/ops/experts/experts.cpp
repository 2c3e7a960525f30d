// The experts' problems, choices and kernels.
#include "ops/experts/experts.h"

#include "ops/linear/plan.h"
#include "ops/linear/weights_op.h"
#include "ops/registry.h"

namespace kjit::experts {
namespace {

constexpr Field width_field(std::string_view name, int slot) {
  return {
      .name = name, .slot = slot, .min = kWidthStep, .max = kMaxWidth, .step = kWidthStep, .required = true};
}

double rows_per_expert(const Problem& problem) {
  return static_cast<double>(problem.sizes[kTokens] * problem.sizes[kTopK]) /
         static_cast<double>(
             std::max<int64_t>(problem.compiled[kRoutedExperts], problem.sizes[kHeldExperts]));
}

constexpr std::array kFields{
    kDtypeField,
    width_field("hidden", kHidden),
    width_field("inner", kInner),
    size_field("tokens", kTokens, kMaxTokens),
    size_field("top_k", kTopK, kMaxTopK),
    size_field("held_experts", kHeldExperts, kMaxExperts),
    Field{.name = "routed_experts", .slot = kRoutedExperts, .min = 0, .max = kMaxExperts},
    dtype_field("router_dtype", kRouterDtype),
    word_field("scoring", kScoring, kScoringWords),
    dtype_field("weight_dtype", kWeightDtype, linear::kWeightDtypes),
    word_field("form", kForm, linear::kFormWords),
    word_field("weight_scale", kWeightScaling, linear::kWeightScalingWords),
    dtype_field("bias_dtype", kBiasDtype),
    word_field("activation", kActivation, kActivationWords),
    flag_field("gate_terms", kGateTerms),
    derived_field("rows_per_expert", rows_per_expert),
};

}  // namespace

Problem gemm_of(const Problem& problem, Tensor weight) {
  const auto& has = problem.compiled;
  const bool first = weight == kGateUp;
  Problem gemm{&linear_op()};
  auto& its = gemm.compiled;
  its[linear::kDtype] = its[linear::kOutDtype] = has[kDtype];
  its[linear::kInFeatures] = has[first ? kHidden : kInner];
  its[linear::kOutFeatures] = has[first ? kInner : kHidden];
  its[linear::kWeightDtype] = has[kWeightDtype];
  its[linear::kForm] = has[kForm];
  its[linear::kWeightScaling] = has[kWeightScaling];
  its[linear::kBiasDtype] = has[kBiasDtype];
  its[linear::kGrouped] = its[linear::kAligned] = its[linear::kAlignedOut] = 1;
  its[linear::kBatchInvariant] = 1;  // which rules out split-K
  if (!first) return gemm;
  its[linear::kGated] = 1;
  its[linear::kActivation] = has[kActivation];
  its[linear::kInterleaved] = has[kInterleaved];
  its[linear::kGateTerms] = has[kGateTerms];
  return gemm;
}

void require_consistent(const Problem& problem) {
  const auto& has = problem.compiled;
  linear::require_consistent(gemm_of(problem, kGateUp));
  if (has[kActivation] == KJ_ACTIVATION_NONE) refuse("activation: the experts' gate needs one, such as silu");
  if (has[kWeightScaling] == kj::linear::kBlockScales &&
      (2 * has[kInner] | has[kHidden]) % linear::kStepK != 0) {
    refuse("gate_up_scale: blocks of 128 do not divide the {} and {} rows of an expert's matrices",
           2 * has[kInner], has[kHidden]);
  }
}

ExpertsOp::ExpertsOp()
    : Op({kSchema<kj_experts_args>, kFields, linear::all_variants(), /*needs_workspace=*/true}) {}

void ExpertsOp::complete(Problem& problem) const {
  auto& has = problem.compiled;
  const auto weight = static_cast<kj_dtype>(
      given_or(has[kWeightDtype], has[kForm] > kj::linear::kPlain ? KJ_U8 : has[kDtype]));
  fill_unset(problem,
             {{kWeightDtype, weight},
              {kWeightScaling, kE4m3.has(weight) ? kj::linear::kTensorScale : kj::linear::kUnscaledWeights},
              {kActivation, KJ_ACTIVATION_SILU}});
  const bool routes = has[kRoutedExperts] != 0;
  has[kRouterDtype] = !routes ? kNoDtype : has[kRouterDtype] == kNoDtype ? has[kDtype] : has[kRouterDtype];
  if (!routes) has[kScoring] = 0;
  require_consistent(problem);
}

// One choice serves both GEMMs. Each only lowers what it is given, so a second round finds what suits both.
std::string ExpertsOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  if (choice.params[linear::kClusterM] > 1)
    return "under cluster_m two tiles share their weights, which those of experts need not";
  for (const Tensor weight : {kGateUp, kDown, kGateUp}) {
    if (std::string why = linear_op().legalize(gemm_of(problem, weight), target, choice); !why.empty())
      return why;
  }
  return "";
}

std::vector<Choice> ExpertsOp::recipes(const Problem& problem, const Target& target) const {
  Problem gemm = gemm_of(problem, kGateUp);
  gemm.sizes[linear::kTokens] =
      static_cast<int64_t>(std::ceil(1.5 * rows_per_expert(problem)));  // the busier ones
  return linear_op().recipes(gemm, target);
}

std::vector<KernelSpec> ExpertsOp::kernels(const Solution& solution) const {
  const Problem& problem = solution.problem;
  const Choice& choice = solution.choice;
  const auto& has = problem.compiled;
  const auto over_rows = [&](std::string_view name, std::string_view type) {
    return KernelSpec{format("experts_{}_{}_{}", name, dtype_name(has[kDtype]), has[kHidden]),
                      {"experts/permute.h"},
                      format("kj::experts::{}<Config>", type),
                      {{"X", element_type(problem, kDtype)}, {"kHidden", has[kHidden]}}};
  };
  std::vector<KernelSpec> all{linear_op().kernels({gemm_of(problem, kGateUp), choice}).front(),
                              linear_op().kernels({gemm_of(problem, kDown), choice}).front(),
                              {"experts_rank", {"experts/permute.h"}, "kj::experts::Rank"},
                              over_rows("gather", "Gather"),
                              over_rows("combine", "Combine")};
  for (const KernelIndex gemm : {kGateUpGemm, kDownGemm}) all[gemm].name.insert(0, "experts_");
  if (has[kRoutedExperts] == 0) return all;
  all.push_back({format("experts_route_{}_{}", kScoringWords[has[kScoring]], has[kRoutedExperts]),
                 {"experts/route.h"},
                 "kj::experts::Route<Config>",
                 {{"Logit", element_type(problem, kRouterDtype)},
                  {"kExperts", has[kRoutedExperts]},
                  {"kScoring", has[kScoring]}}});
  return all;
}

std::vector<ProblemRange> ExpertsOp::companions(const ProblemRange& range, const Choice& /*choice*/) const {
  return linear::weights::preparing(range.smallest.compiled[kForm]);
}

}  // namespace kjit::experts

const kjit::Op& kjit::experts_op() { return forever<experts::ExpertsOp>(); }
