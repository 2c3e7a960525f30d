// The arguments of merge_attention.
#pragma once

#include "dispatch/problem.h"
#include "dispatch/schema.h"

namespace kjit::merge_attention {

// The places of things in a Call and in a Problem.
enum Tensor : uint8_t { kA, kLseA, kB, kLseB, kOut, kLse, kTensors };
enum ScalarSlot : uint8_t { kScalars };
enum Compiled : uint8_t { kDtype, kHeadDim, kStacked, kBDtype, kOutDtype, kAligned, kCompiledFields };
enum Size : uint8_t { kRows, kParts, kSizes };
static_assert(kCompiledFields <= kMaxCompiled && kSizes <= kMaxSizes);

namespace schema {

using Args = kj_merge_attention_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(a), .slot = kA, .passing = positional, .required = true},
    {KJ_MEMBER(lse_a), .slot = kLseA, .passing = positional, .required = true, .dtypes = {KJ_F32}},
    {KJ_MEMBER(b), .slot = kB, .passing = positional},
    {KJ_MEMBER(lse_b), .slot = kLseB, .passing = positional, .dtypes = {KJ_F32}},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .in_place_on = {kA, kB}},
    {KJ_MEMBER(lse), .slot = kLse, .access = write, .dtypes = {KJ_F32}, .in_place_on = {kLseA, kLseB}},
    kDependentLaunchRow,
});

}  // namespace schema
}  // namespace kjit::merge_attention

KJ_DEFINE_SCHEMA(merge_attention, merge_attention, kArguments, lse);
