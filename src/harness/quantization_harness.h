// A quantized output in an op's examples and in its reference.
#pragma once

#include "harness/row_example.h"
#include "ops/common/quantization.h"

namespace kjit {

// Small enough that some of a normal distribution's values saturate.
ExampleTensor example_static_scale(kj_dtype out_dtype);

// Gives the example, which has its output, the scales of this Quantization.
void add_quantization(int32_t quantization, const QuantizationSlots& slots, rows::Layouts& layouts,
                      Example& example);

// Where the call's outputs of this dtype saturate.
double limit_of(const Call& call, kj_dtype dtype);

// Divides the output by its scales, if it has any. Its rounding, which saturates, is left to the comparison.
void apply_quantization(const Call& call, const QuantizationSlots& slots, Values& values);

}  // namespace kjit
