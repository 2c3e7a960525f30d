// The arguments of `quantize`.
#pragma once

#include "dispatch/schema.h"
#include "ops/common/quantization.h"
#include "ops/rows/row_problem.h"
#include "quantize/operands.h"

namespace kjit::quantize {

// The places of things in a Call and in a Problem.
using namespace kj::quantize;
using namespace rows;
enum ScalarSlot : uint8_t { kGroupSize, kScalars };
enum OwnField : uint8_t { kOutDtype = kFirstOwnField, kQuantization, kFnuz224 };

inline constexpr QuantizationSlots kQuantizationSlots{kOut, kStaticScale, kDynamicScales, kGroupSize};

namespace schema {

using Args = kj_quantize_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(group_size), .slot = kGroupSize, .default_value = 0},
    {KJ_MEMBER(static_scale), .slot = kStaticScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .dtypes = kQuantizedDtypes},
    {KJ_MEMBER(dynamic_scales), .slot = kDynamicScales, .access = write, .dtypes = {KJ_F32}},
    kDependentLaunchRow,
    fnuz_224_row(kFnuz224),
});

}  // namespace schema
}  // namespace kjit::quantize

KJ_DEFINE_SCHEMA(quantize, quantize, kArguments, group_size);
