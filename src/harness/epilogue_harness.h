// A user's epilogue in an op's examples and in its reference.
#pragma once

#include "harness/example_parts.h"
#include "ops/expression/epilogue.h"

namespace kjit {

// Gives the example the epilogue with this id, if it is not 0, and inputs that broadcast to its output `out`.
void attach_epilogue(int32_t id, const ExpressionSlots& slots, size_t out, uint64_t seed, Example& example);

// Applies the call's epilogue, if it has one, to values[out].
void apply_epilogue(const Call& call, const ExpressionSlots& slots, size_t out, Values& values,
                    const RunOnDevice& run);

}  // namespace kjit
