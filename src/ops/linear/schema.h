// The linear layer's arguments.
#pragma once

#include "dispatch/schema.h"
#include "ops/common/activation.h"
#include "ops/common/quantization.h"
#include "ops/expression/epilogue.h"

namespace kjit::linear {

// The places of things in a Call and in a Problem.
enum Tensor : uint8_t {
  kX,
  kWeight,
  kOut,
  kBias,
  kResidual,
  kWeightScale,
  kXScale,
  kNormWeight,
  kNormResidual,
  kNormResidualOut,
  kStaticScale,
  kDynamicScales,
  kEpilogueTensors,
  kTensors = kEpilogueTensors + KJ_MAX_EXPRESSION_TENSORS
};
enum ScalarSlot : uint8_t {
  kActivationCode,
  kGateLimit,
  kGateAlpha,
  kUpOffset,
  kNormEps,
  kNormWeightOffset,
  kGroupSize,
  kEpilogueHandle,
  kEpilogueArguments,
  // Prepared weights are a tensor of bytes, which does not tell these.
  kFormCode,
  kPreparedFeatures,
  kScalars
};
enum Compiled : uint8_t {
  kDtype,
  kInFeatures,
  kOutFeatures,  // of the output. A gated weight has twice the rows.
  kWeightDtype,
  kForm,
  kWeightScaling,
  kXScaling,
  kAligned,
  kAlignedOut,
  kNormDtype,
  kNormResidualDtype,
  kBiasDtype,
  kActivation,
  kGated,
  kInterleaved,
  kGateTerms,
  kResidualDtype,
  kEpilogue,
  kOutDtype,
  kQuantization,
  kTf32,
  kBatchInvariant,
  kFnuz224,
  kUpFirst,
  kGrouped,  // no field: only `experts` sets it
  kCompiledFields
};
enum Size : uint8_t { kTokens };
static_assert(kCompiledFields <= kMaxCompiled);

inline constexpr DtypeSet kOperandDtypes = kFloats | kE4m3;
inline constexpr DtypeSet kWeightDtypes = kOperandDtypes | DtypeSet{KJ_U8};  // the last is for prepared ones
inline constexpr DtypeSet kOutDtypes = kFloats | kQuantizedDtypes;
inline constexpr QuantizationSlots kQuantizationSlots{kOut, kStaticScale, kDynamicScales, kGroupSize};
inline constexpr ExpressionSlots kEpilogueSlots{"epilogue", kEpilogueHandle, kEpilogueArguments,
                                                kEpilogueTensors};

namespace schema {

using Args = kj_linear_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kOwnArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true, .dtypes = kOperandDtypes},
    {KJ_MEMBER(weight), .slot = kWeight, .passing = positional, .required = true, .dtypes = kWeightDtypes},
    {KJ_MEMBER(prepared), .passing = as_previous},  // the C entry makes a tensor of it for kWeight
    {KJ_MEMBER(bias), .slot = kBias, .passing = positional},
    {KJ_MEMBER(activation), .slot = kActivationCode, .words = kActivationWords},
    {KJ_OPTION(gated, KJ_GATED), .slot = kGated},
    {KJ_MEMBER(residual), .slot = kResidual},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .dtypes = kOutDtypes,
     .in_place_on = {kResidual, kEpilogueTensors}},
    {KJ_MEMBER(weight_scale), .slot = kWeightScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(x_scale), .slot = kXScale, .dtypes = {KJ_F32}},
    {KJ_OPTION(interleaved, KJ_INTERLEAVED), .slot = kInterleaved},
    {KJ_MEMBER(gate_limit), .slot = kGateLimit, .default_value = 0},
    {KJ_MEMBER(gate_alpha), .slot = kGateAlpha, .default_value = 1},
    {KJ_MEMBER(up_offset), .slot = kUpOffset, .default_value = 0},
    {KJ_MEMBER(norm_weight), .slot = kNormWeight},
    {KJ_MEMBER(norm_eps), .slot = kNormEps, .default_value = KJ_DEFAULT_EPS},
    {KJ_MEMBER(norm_weight_offset), .slot = kNormWeightOffset, .default_value = 0},
    {KJ_MEMBER(norm_residual), .slot = kNormResidual},
    {KJ_MEMBER(norm_residual_out), .slot = kNormResidualOut, .access = write},
    {KJ_MEMBER(static_scale), .slot = kStaticScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(dynamic_scales), .slot = kDynamicScales, .access = write, .dtypes = {KJ_F32}},
    {KJ_MEMBER(group_size), .slot = kGroupSize, .default_value = 0},
    {KJ_OPTION(tf32, KJ_TF32), .slot = kTf32},
    {KJ_OPTION(batch_invariant, KJ_BATCH_INVARIANT), .slot = kBatchInvariant},
});
inline constexpr Argument kUpFirstRow{KJ_OPTION(up_first, KJ_UP_FIRST), .slot = kUpFirst};
inline constexpr auto kArguments =
    join_rows(kOwnArguments, epilogue_rows<Args>(kEpilogueSlots),
              std::array{kDependentLaunchRow, fnuz_224_row(kFnuz224), kUpFirstRow});

}  // namespace schema
}  // namespace kjit::linear

KJ_DEFINE_SCHEMA(linear, linear, kArguments, epilogue_tensors);
