// The arguments of the norms' backward pass.
#pragma once

#include "dispatch/schema.h"
#include "norm_backward/operands.h"
#include "ops/rows/row_problem.h"

namespace kjit::norm_backward {

// The places of things in a Call and in a Problem. kDtype is the gradients'.
using namespace kj::norm_backward;
using namespace rows;
enum ScalarSlot : uint8_t { kWeightOffset, kScalars };
enum OwnField : uint8_t {
  kXDtype = kFirstOwnField,
  kWeightDtype,
  kOffsetWeight,
  kResidual,
  kGradWeightDtype,
  kGradBiasDtype,
  kCompiledFields
};
static_assert(kCompiledFields <= kMaxCompiled);

namespace schema {

using enum Operand::Access;
using enum Passing;

template <class Args>
inline constexpr auto kFirstArguments = std::to_array<Argument>({
    {KJ_MEMBER(grad_out), .slot = kGradOut, .passing = positional, .required = true},
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(weight), .slot = kWeight, .passing = positional},
});

template <class Args>
inline constexpr auto kLastArguments = std::to_array<Argument>({
    {KJ_MEMBER(rstd), .slot = kRstd, .passing = positional, .required = true, .dtypes = {KJ_F32}},
    {KJ_MEMBER(weight_offset), .slot = kWeightOffset, .default_value = 0},
    {KJ_MEMBER(grad_residual_out), .slot = kGradResidualOut},
    {KJ_MEMBER(grad_x), .slot = kGradX, .access = write, .required = true,
     .in_place_on = {kGradOut, kGradResidualOut}},
    {KJ_MEMBER(grad_residual), .slot = kGradResidual, .access = write,
     .in_place_on = {kGradResidualOut, kGradOut}},
    {KJ_MEMBER(grad_weight), .slot = kGradWeight, .access = write},
    kDependentLaunchRow,
});

inline constexpr auto kRmsNormArguments =
    join_rows(kFirstArguments<kj_rms_norm_backward_args>, kLastArguments<kj_rms_norm_backward_args>);

inline constexpr auto kLayerNormArguments = [] {
  using Args = kj_layer_norm_backward_args;
  constexpr auto kOwn = std::to_array<Argument>({
      {KJ_MEMBER(mean), .slot = kMean, .passing = positional, .required = true, .dtypes = {KJ_F32}},
      {KJ_MEMBER(grad_bias), .slot = kGradBias, .access = write},
  });
  return join_rows(kFirstArguments<Args>, kOwn, kLastArguments<Args>);
}();

}  // namespace schema
}  // namespace kjit::norm_backward

KJ_DEFINE_SCHEMA(rms_norm_backward, norm_backward, kRmsNormArguments, weight_offset);
KJ_DEFINE_SCHEMA(layer_norm_backward, norm_backward, kLayerNormArguments, weight_offset);
