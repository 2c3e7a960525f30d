// The convolution's arguments.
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
  kEpilogueTensors,
  kTensors = kEpilogueTensors + KJ_MAX_EXPRESSION_TENSORS
};
enum ScalarSlot : uint8_t {
  kStrides = 0,
  kDilations = 2,
  kPadding = 4,  // top, left, bottom, right
  kActivationCode = 8,
  kEpilogueHandle,
  kEpilogueArguments,
  // Prepared weights are a tensor of their form's shape, which does not tell these.
  kFormCode,
  kPreparedChannels,
  kPreparedKernel,
  kScalars = kPreparedKernel + 2,
};
enum Compiled : uint8_t {
  kDtype,
  kInChannels,
  kOutChannels,
  kKernelHeight,
  kKernelWidth,
  kStrideY,
  kStrideX,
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
  kCompiledFields
};
enum Size : uint8_t { kBatch, kHeight, kWidth, kSizes };  // of the output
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
inline constexpr auto kArguments =
    join_rows(kOwnArguments, epilogue_rows<Args>(kEpilogueSlots), std::array{kDependentLaunchRow});

}  // namespace schema
}  // namespace kjit::conv

KJ_DEFINE_SCHEMA(conv2d, conv, kArguments, activation);
