// `linear_weights`: preparing weights is an op of its own, so that it is cached and warmed like any other.
#pragma once

#include "ops/linear/linear.h"

namespace kjit::linear::weights {

// The places of things in a Call and in a Problem.
enum Tensor : uint8_t { kCodes, kScales, kZeros, kPrepared };
enum ScalarSlot : uint8_t { kLayoutCode };
enum Compiled : uint8_t { kScaleDtype, kLayout, kPreparedForm };
enum Size : uint8_t { kRows, kFeatures };

// Indexed by kj_linear_layout.
inline constexpr std::array<std::string_view, 5> kLayoutWords{"none", "gptq", "gptq_v2", "awq", "mxfp4"};

// The bytes of prepared weights, as a matrix.
kj_tensor prepared_view(void* data, kj_linear_form form, int64_t rows, int64_t in_features);

// What a program may prepare this form from. Nothing, for plain weights.
std::vector<ProblemRange> preparing(int32_t form);

}  // namespace kjit::linear::weights
