// The arguments of a mixture of experts.
#pragma once

#include "ops/common/integers.h"
#include "ops/linear/schema.h"

namespace kjit::experts {

// The places of things in a Call and in a Problem. Each run of two has gate_up's, and then down's.
enum Tensor : uint8_t {
  kX,
  kGateUp,
  kDown,
  kGateUpBias,
  kDownBias,
  kGateUpScale,
  kDownScale,
  kRouterLogits,
  kRouterBias,
  kExpertIds,
  kExpertWeights,
  kResidual,
  kOut,
  kTensors
};
enum ScalarSlot : uint8_t {
  kTopKCount,
  kScoringCode,
  kGroups,
  kTopGroups,
  kRoutedScale,
  kFirstExpert,
  kActivationCode,
  kGateLimit,
  kGateAlpha,
  kUpOffset,
  // Prepared weights are tensors of bytes, which do not tell these.
  kFormCodes,
  kPreparedFeatures = kFormCodes + 2,
  kScalars = kPreparedFeatures + 2
};
enum Compiled : uint8_t {
  kDtype,
  kHidden,
  kInner,
  kWeightDtype,
  kForm,
  kWeightScaling,
  kBiasDtype,
  kActivation,
  kInterleaved,
  kGateTerms,
  kRouterDtype,
  kRoutedExperts,
  kScoring
};
enum Size : uint8_t { kTokens, kTopK, kHeldExperts };

inline constexpr std::array<std::string_view, 2> kScoringWords{"softmax", "sigmoid"};

namespace schema {

using Args = kj_experts_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(gate_up), .slot = kGateUp, .passing = positional, .required = true,
     .dtypes = linear::kWeightDtypes},
    {KJ_MEMBER(prepared_gate_up), .passing = as_previous},
    {KJ_MEMBER(down), .slot = kDown, .passing = positional, .required = true,
     .dtypes = linear::kWeightDtypes},
    {KJ_MEMBER(prepared_down), .passing = as_previous},
    {KJ_MEMBER(activation), .slot = kActivationCode, .words = kActivationWords},
    {KJ_MEMBER(router_logits), .slot = kRouterLogits},
    {KJ_MEMBER(top_k), .slot = kTopKCount, .default_value = 0},
    {KJ_MEMBER(scoring), .slot = kScoringCode, .words = kScoringWords},
    {KJ_OPTION(renormalize, KJ_RENORMALIZE)},
    {KJ_MEMBER(router_bias), .slot = kRouterBias, .dtypes = {KJ_F32}},
    {KJ_MEMBER(groups), .slot = kGroups, .default_value = 0},
    {KJ_MEMBER(top_groups), .slot = kTopGroups, .default_value = 0},
    {KJ_MEMBER(routed_scale), .slot = kRoutedScale, .default_value = 1},
    {KJ_MEMBER(expert_ids), .slot = kExpertIds, .dtypes = kIntegerDtypes},
    {KJ_MEMBER(expert_weights), .slot = kExpertWeights, .dtypes = {KJ_F32}},
    {KJ_MEMBER(first_expert), .slot = kFirstExpert, .default_value = 0},
    {KJ_MEMBER(residual), .slot = kResidual},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .in_place_on = {kResidual, kX}},
    {KJ_OPTION(interleaved, KJ_INTERLEAVED), .slot = kInterleaved},
    {KJ_MEMBER(gate_limit), .slot = kGateLimit, .default_value = 0},
    {KJ_MEMBER(gate_alpha), .slot = kGateAlpha, .default_value = 1},
    {KJ_MEMBER(up_offset), .slot = kUpOffset, .default_value = 0},
    {KJ_MEMBER(gate_up_bias), .slot = kGateUpBias},
    {KJ_MEMBER(down_bias), .slot = kDownBias},
    {KJ_MEMBER(gate_up_scale), .slot = kGateUpScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(down_scale), .slot = kDownScale, .dtypes = {KJ_F32}},
    kDependentLaunchRow,
});

}  // namespace schema
}  // namespace kjit::experts

KJ_DEFINE_SCHEMA(experts, experts, kArguments, down_scale);
