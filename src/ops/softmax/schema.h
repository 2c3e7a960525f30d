// The arguments of softmax and log-softmax.
#pragma once

#include "dispatch/schema.h"
#include "ops/rows/row_problem.h"
#include "softmax/operands.h"

namespace kjit::softmax {

// The places of things in a Call and in a Problem. kCols holds the capacity.
using namespace kj::softmax;
using namespace rows;
enum ScalarSlot : uint8_t { kScale, kScalars };
enum OwnField : uint8_t { kMaskDtype = kFirstOwnField, kLog, kWholeVectors, kCompiledFields };
enum OwnSize : uint8_t { kWidth = kRows + 1 };
static_assert(kCompiledFields <= kMaxCompiled);

namespace schema {

using Args = kj_softmax_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(x), .slot = kX, .passing = positional, .required = true},
    {KJ_MEMBER(scale), .slot = kScale, .default_value = 1},
    {KJ_MEMBER(mask), .slot = kMask},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true, .in_place_on = {kX, kNoSlot}},
    {KJ_OPTION(log_softmax, KJ_LOG_SOFTMAX), .slot = kLog, .passing = own_function, .constant = "kLog"},
    kBatchInvariantRow,
    kDependentLaunchRow,
});

}  // namespace schema
}  // namespace kjit::softmax

KJ_DEFINE_SCHEMA(softmax, softmax, kArguments, scale);
