// The arguments of conv2d and conv3d, which share their slots. What only the other op has is 0.
#pragma once

#include "dispatch/schema.h"
#include "ops/common/activation.h"
#include "ops/common/images.h"
#include "ops/expression/epilogue.h"

namespace kjit::conv {

// The places of things in a Call and in a Problem.
enum Tensor : uint8_t {
  kX,
  kWeight,
  kBias,
  kResidualInput,
  kOut,
  kAdd,
  kStatisticsOutput,
  kScale,
  kEpilogueTensors,
  kTensors = kEpilogueTensors + KJ_MAX_EXPRESSION_TENSORS
};
// Add an axis to the slot of a setting's y, here and in Compiled.
inline constexpr int kDepthAxis = -1;  // y is 0, and x is 1
enum ScalarSlot : uint8_t {
  kStrides = 1,
  kDilations = 4,
  kPadding = 6,  // as the C struct has them
  kActivationCode = 12,
  kGroupCount,
  kUpsampleFactor,
  kEpilogueHandle,
  kEpilogueArguments,
  // Prepared weights are a tensor of their form's shape, which does not tell these.
  kFormCode,
  kPreparedChannels,
  kPreparedDepth,
  kPreparedKernel,
  kScalars = kPreparedKernel + 2,
};
enum Compiled : uint8_t {
  kDtype,
  kInChannels,
  kOutChannels,
  kKernelDepth,
  kKernelHeight,
  kKernelWidth,
  kStrideZ,
  kStrideY,
  kStrideX,
  kDilationZ,
  kDilationY,
  kDilationX,
  kLayout,
  kAligned,
  kWeightDtype,
  kForm,
  kBiasDtype,
  kResidual,
  kActivation,
  kTf32,
  kAllows4x4,
  kEpilogue,
  kGroups,
  kUpsample,
  kAddDtype,
  kReluAfterResidual,
  kStatistics,
  kScaleDtype,
  kCompiledFields
};
enum Size : uint8_t { kBatch, kHeight, kWidth, kDepth, kSizes };  // of the output
static_assert(kCompiledFields <= kMaxCompiled && kSizes <= kMaxSizes);
inline constexpr ExpressionSlots kEpilogueSlots{"epilogue", kEpilogueHandle, kEpilogueArguments,
                                                kEpilogueTensors};

namespace schema {

using Args = kj_conv2d_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kOwnArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(weight), .slot = kWeight, .passing = positional, .required = true},
    {KJ_MEMBER(prepared), .passing = as_previous},  // the C entry makes a tensor of it for kWeight
    {KJ_MEMBER(bias), .slot = kBias, .passing = positional},
    {KJ_MEMBER(stride), .slot = kStrides, .default_value = 1},
    {KJ_MEMBER(padding), .slot = kPadding, .default_value = 0},
    {KJ_MEMBER(dilation), .slot = kDilations, .default_value = 1},
    {KJ_MEMBER(activation), .slot = kActivationCode, .words = kActivationWords},
    {KJ_MEMBER(residual), .slot = kResidualInput},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true,
     .in_place_on = {kResidualInput, kEpilogueTensors}},
    {KJ_OPTION(tf32, KJ_TF32), .slot = kTf32},
    {KJ_OPTION(allow_winograd_4x4, KJ_ALLOW_WINOGRAD_4X4), .slot = kAllows4x4},
});
inline constexpr auto kLaterArguments = std::to_array<Argument>({
    {KJ_MEMBER(groups), .slot = kGroupCount, .default_value = 1, .refuses_zero = true},
    {KJ_MEMBER(upsample), .slot = kUpsampleFactor, .default_value = 1, .refuses_zero = true},
    {KJ_MEMBER(add), .slot = kAdd},
    {KJ_MEMBER(statistics), .slot = kStatisticsOutput, .access = write, .dtypes = {KJ_F32}},
    {KJ_OPTION(relu_after_residual, KJ_RELU_AFTER_RESIDUAL), .slot = kReluAfterResidual},
    kDependentLaunchRow,
    {KJ_MEMBER(scale), .slot = kScale},
});
inline constexpr auto kArguments =
    join_rows(kOwnArguments, epilogue_rows<Args>(kEpilogueSlots), kLaterArguments);

namespace volume {

using Args = kj_conv3d_args;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(weight), .slot = kWeight, .passing = positional, .required = true},
    {KJ_MEMBER(prepared), .passing = as_previous},
    {KJ_MEMBER(bias), .slot = kBias, .passing = positional},
    {KJ_MEMBER(stride), .slot = kStrides - 1, .default_value = 1},
    {KJ_MEMBER(padding), .slot = kPadding, .default_value = 0},
    {KJ_MEMBER(dilation), .slot = kDilations - 1, .default_value = 1},
    {KJ_MEMBER(groups), .slot = kGroupCount, .default_value = 1, .refuses_zero = true},
    {KJ_MEMBER(activation), .slot = kActivationCode, .words = kActivationWords},
    {KJ_MEMBER(add), .slot = kAdd},
    {KJ_MEMBER(residual), .slot = kResidualInput},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true,
     .in_place_on = {kResidualInput, kNoSlot}},
    {KJ_MEMBER(statistics), .slot = kStatisticsOutput, .access = write, .dtypes = {KJ_F32}},
    {KJ_OPTION(tf32, KJ_TF32), .slot = kTf32},
    {KJ_OPTION(relu_after_residual, KJ_RELU_AFTER_RESIDUAL), .slot = kReluAfterResidual},
    kDependentLaunchRow,
    {KJ_MEMBER(scale), .slot = kScale},
});

}  // namespace volume
}  // namespace schema
}  // namespace kjit::conv

KJ_DEFINE_SCHEMA(conv2d, conv, kArguments, activation);
KJ_DEFINE_SCHEMA(conv3d, conv, volume::kArguments, activation);
