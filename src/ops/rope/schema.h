// RoPE's arguments.
#pragma once

#include "dispatch/schema.h"
#include "ops/common/integers.h"
#include "ops/common/quantization.h"

namespace kjit::rope {

// The places of things in a Call and in a Problem. Each run for q, k and v is in that order.
enum Tensor : uint8_t {
  kQ,
  kK,
  kV,
  kQOut,
  kKOut,
  kQNorm,
  kKNorm,
  kKCache,
  kVCache,
  kKScale,
  kVScale,
  kSlots,
  kCos,
  kSin,
  kPositions,
  kTensors
};
enum ScalarSlot : uint8_t { kEps, kWeightOffset, kSectionCounts, kScalars = kSectionCounts + 3 };
enum Compiled : uint8_t {
  kDtype,
  kHeadDim,
  kKeyDim,
  kValueDim,
  kQNormDim,
  kKNormDim,
  kNormDtype,
  kRotaryDim,
  kTableDtype,
  kSections,
  kCacheDtype,
  kAligned,
  kInterleaved,
  kRotatesLast,
  kFnuz224
};
enum Size : uint8_t { kTokens, kHeads, kKvHeads };

inline constexpr DtypeSet kCacheDtypes = kFloats | kE4m3;

namespace schema {

using Args = kj_rope_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(q), .slot = kQ, .passing = positional, .required = true},
    {KJ_MEMBER(k), .slot = kK, .passing = positional},
    {KJ_MEMBER(v), .slot = kV, .passing = positional},
    {KJ_MEMBER(cos), .slot = kCos},
    {KJ_MEMBER(sin), .slot = kSin},
    {KJ_MEMBER(positions), .slot = kPositions, .dtypes = kIntegerDtypes},
    {KJ_MEMBER(sections), .slot = kSectionCounts, .default_value = 0},
    {KJ_MEMBER(q_norm_weight), .slot = kQNorm},
    {KJ_MEMBER(k_norm_weight), .slot = kKNorm},
    {KJ_MEMBER(norm_eps), .slot = kEps, .default_value = KJ_DEFAULT_EPS},
    {KJ_MEMBER(norm_weight_offset), .slot = kWeightOffset, .default_value = 0},
    {KJ_MEMBER(q_out), .slot = kQOut, .access = write, .required = true, .in_place_on = {kQ, kNoSlot}},
    {KJ_MEMBER(k_out), .slot = kKOut, .access = write, .in_place_on = {kK, kNoSlot}},
    {KJ_MEMBER(k_cache), .slot = kKCache, .access = write, .dtypes = kCacheDtypes},
    {KJ_MEMBER(v_cache), .slot = kVCache, .access = write, .dtypes = kCacheDtypes},
    {KJ_MEMBER(slots), .slot = kSlots, .dtypes = kIntegerDtypes},
    {KJ_MEMBER(k_scale), .slot = kKScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(v_scale), .slot = kVScale, .dtypes = {KJ_F32}},
    {KJ_OPTION(interleaved, KJ_INTERLEAVED), .slot = kInterleaved, .constant = "kInterleaved"},
    {KJ_OPTION(rotate_last, KJ_ROTATE_LAST), .slot = kRotatesLast, .constant = "kRotatesLast"},
    {KJ_OPTION(interleaved_sections, KJ_INTERLEAVED_SECTIONS)},
    kDependentLaunchRow,
    fnuz_224_row(kFnuz224),
});

}  // namespace schema
}  // namespace kjit::rope

KJ_DEFINE_SCHEMA(rope, rope, kArguments, v_scale);
