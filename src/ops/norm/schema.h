// The arguments of RMSNorm and LayerNorm.
#pragma once

#include "dispatch/schema.h"
#include "norm/operands.h"
#include "ops/common/quantization.h"
#include "ops/expression/epilogue.h"
#include "ops/rows/row_problem.h"

namespace kjit::norm {

// The places of things in a Call and in a Problem.
using namespace kj::norm;
using namespace rows;
enum ScalarSlot : uint8_t { kEps, kWeightOffset, kGroupSize, kEpilogueHandle, kEpilogueArguments, kScalars };
inline constexpr int kTensors = kRowTensors + KJ_MAX_EXPRESSION_TENSORS;
inline constexpr ExpressionSlots kEpilogueSlots{"epilogue", kEpilogueHandle, kEpilogueArguments, kRowTensors};
enum OwnField : uint8_t {
  kWeightDtype = kFirstOwnField,
  kBiasDtype,
  kPerHeadWeights,
  kOffsetWeight,
  kRoundBeforeWeight,
  kResidualDtype,
  kRoundSum,
  kGating,
  kScaleDtype,
  kShiftDtype,
  kOutDtype,
  kQuantization,
  kEpilogue,
  kFnuz224,
  kCompiledFields
};
static_assert(kCompiledFields <= kMaxCompiled);

inline constexpr DtypeSet kOutDtypes = kFloats | kQuantizedDtypes;
inline constexpr QuantizationSlots kQuantizationSlots{kOut, kStaticScale, kDynamicScales, kGroupSize};

namespace schema {

using enum Operand::Access;
using enum Passing;

// A thread has read all its inputs at a column before it writes there, so either output may be either input.
template <class Args>
inline constexpr auto kMainArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(weight), .slot = kWeight, .passing = positional},
    {KJ_MEMBER(eps), .slot = kEps, .default_value = KJ_DEFAULT_EPS},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .dtypes = kOutDtypes,
     .in_place_on = {kX, kResidual}},
});

template <class Args>
inline constexpr auto kFusionArguments = join_rows(
    std::to_array<Argument>({
        {KJ_MEMBER(rstd), .slot = kRstd, .access = write, .dtypes = {KJ_F32}},
        {KJ_MEMBER(weight_offset), .slot = kWeightOffset, .default_value = 0},
        {KJ_MEMBER(residual), .slot = kResidual},
        {KJ_MEMBER(residual_out), .slot = kResidualOut, .access = write, .in_place_on = {kResidual, kX}},
        {KJ_MEMBER(gate), .slot = kGate},
        {KJ_MEMBER(scale), .slot = kScale},
        {KJ_MEMBER(shift), .slot = kShift},
        {KJ_MEMBER(static_scale), .slot = kStaticScale, .dtypes = {KJ_F32}},
        {KJ_MEMBER(dynamic_scales), .slot = kDynamicScales, .access = write, .dtypes = {KJ_F32}},
        {KJ_MEMBER(group_size), .slot = kGroupSize, .default_value = 0},
        {KJ_OPTION(round_before_weight, KJ_ROUND_BEFORE_WEIGHT), .slot = kRoundBeforeWeight,
         .constant = "kRoundBeforeWeight"},
        {KJ_OPTION(round_sum, KJ_ROUND_SUM), .slot = kRoundSum, .constant = "kRoundSum"},
        {KJ_OPTION(gate_before_norm, KJ_GATE_BEFORE_NORM)},
    }),
    epilogue_rows<Args>(kEpilogueSlots),
    std::array{kBatchInvariantRow, kDependentLaunchRow, fnuz_224_row(kFnuz224)});

inline constexpr auto kRmsNormArguments =
    join_rows(kMainArguments<kj_rms_norm_args>, kFusionArguments<kj_rms_norm_args>);

inline constexpr auto kLayerNormArguments = [] {
  using Args = kj_layer_norm_args;
  constexpr auto kOwn = std::to_array<Argument>({
      {KJ_MEMBER(bias), .slot = kBias, .passing = positional},
      {KJ_MEMBER(mean), .slot = kMean, .access = write, .dtypes = {KJ_F32}},
  });
  return join_rows(kMainArguments<Args>, kOwn, kFusionArguments<Args>);
}();

}  // namespace schema
}  // namespace kjit::norm

KJ_DEFINE_SCHEMA(rms_norm, norm, kRmsNormArguments, group_size);
KJ_DEFINE_SCHEMA(layer_norm, norm, kLayerNormArguments, group_size);
