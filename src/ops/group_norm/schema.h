// GroupNorm's arguments.
#pragma once

#include "dispatch/schema.h"
#include "ops/common/activation.h"
#include "ops/common/images.h"

namespace kjit::group_norm {

// The places of things in a Call and in a Problem.
enum Tensor : uint8_t { kX, kOut, kWeight, kBias, kAdd, kMean, kRstd, kStatisticsInput, kTensors };
enum ScalarSlot : uint8_t { kEps, kGroupCount, kActivationCode, kScalars };
enum Compiled : uint8_t {
  kDtype,
  kChannels,  // this and the next are 0 in the generic problem
  kGroups,
  kLayout,
  kAlign,
  kWeightDtype,
  kBiasDtype,
  kAddDtype,
  kActivation,
  kStatistics,
  kCompiledFields
};
enum Size : uint8_t { kBatch, kPixels, kSizes };
static_assert(kCompiledFields <= kMaxCompiled && kSizes <= kMaxSizes);

namespace schema {

using Args = kj_group_norm_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(groups), .slot = kGroupCount, .passing = positional, .required = true},
    {KJ_MEMBER(weight), .slot = kWeight, .passing = positional},
    {KJ_MEMBER(bias), .slot = kBias, .passing = positional},
    {KJ_MEMBER(eps), .slot = kEps, .default_value = KJ_DEFAULT_EPS},
    {KJ_MEMBER(activation), .slot = kActivationCode, .words = kActivationWords},
    {KJ_MEMBER(add), .slot = kAdd},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .in_place_on = {kX, kNoSlot}},
    {KJ_MEMBER(mean), .slot = kMean, .access = write, .dtypes = {KJ_F32}},
    {KJ_MEMBER(rstd), .slot = kRstd, .access = write, .dtypes = {KJ_F32}},
    {KJ_OPTION(mean_only, KJ_MEAN_ONLY)},
    {KJ_OPTION(eps_outside_root, KJ_EPS_OUTSIDE_ROOT)},
    {KJ_MEMBER(statistics), .slot = kStatisticsInput, .dtypes = {KJ_F32}},
    kDependentLaunchRow,
});

}  // namespace schema
}  // namespace kjit::group_norm

KJ_DEFINE_SCHEMA(group_norm, group_norm, kArguments, activation);
