// The arguments of sampling.
#pragma once

#include "dispatch/schema.h"
#include "ops/common/integers.h"

namespace kjit::sample {

// The places of things in a Call and in a Problem. A setting's number and its tensor have the same slot.
enum ScalarSlot : uint8_t { kTemperature, kTopP, kMinP, kTopK, kSeeds, kOffsets, kScalars };
enum Tensor : uint8_t { kLogits = kScalars, kOut, kLogProbs, kTensors };
enum Compiled : uint8_t { kDtype };
enum Size : uint8_t { kRows, kVocabulary };

namespace schema {

using Args = kj_sample_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(logits), .slot = kLogits, .passing = positional, .required = true},
    {KJ_MEMBER(temperature), .slot = kTemperature, .default_value = 1, .has_tensor_form = true},
    {KJ_MEMBER(row_temperature), .slot = kTemperature, .dtypes = {KJ_F32}},
    {KJ_MEMBER(top_k), .slot = kTopK, .default_value = 0, .has_tensor_form = true},
    {KJ_MEMBER(row_top_k), .slot = kTopK, .dtypes = kIntegerDtypes},
    {KJ_MEMBER(top_p), .slot = kTopP, .default_value = 1, .has_tensor_form = true},
    {KJ_MEMBER(row_top_p), .slot = kTopP, .dtypes = {KJ_F32}},
    {KJ_MEMBER(min_p), .slot = kMinP, .default_value = 0, .has_tensor_form = true},
    {KJ_MEMBER(row_min_p), .slot = kMinP, .dtypes = {KJ_F32}},
    {KJ_MEMBER(seeds), .slot = kSeeds, .default_value = 0, .has_tensor_form = true},
    {KJ_MEMBER(row_seeds), .slot = kSeeds, .dtypes = kIntegerDtypes},
    {KJ_MEMBER(offsets), .slot = kOffsets, .default_value = 0, .has_tensor_form = true},
    {KJ_MEMBER(row_offsets), .slot = kOffsets, .dtypes = kIntegerDtypes},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .dtypes = kIntegerDtypes},
    {KJ_MEMBER(log_probs), .slot = kLogProbs, .access = write, .dtypes = {KJ_F32}},
    kDependentLaunchRow,
});

}  // namespace schema
}  // namespace kjit::sample

KJ_DEFINE_SCHEMA(sample, sample, kArguments, row_offsets);
