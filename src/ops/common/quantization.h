// A quantized output, as every op that has one declares and checks it.
#pragma once

#include "epilogue/quantization.h"
#include "ops/common/checks.h"

namespace kjit {

using kj::epilogue::Quantization;
using enum Quantization;

inline constexpr DtypeSet kQuantizedDtypes = kE4m3 | DtypeSet{KJ_I8};
// Indexed by Quantization.
inline constexpr std::array<std::string_view, 5> kQuantizationWords{"none", "static", "per_token",
                                                                    "per_group_64", "per_group_128"};

// The columns that share a dynamic scale, or 0 if a whole row does, or none.
constexpr int64_t group_size_of(int32_t quantization) {
  return quantization == kPerGroupOf64 ? 64 : quantization == kPerGroupOf128 ? 128 : 0;
}

// Where an op's Call holds them.
struct QuantizationSlots {
  size_t out;
  size_t static_scale;
  size_t dynamic_scales;
  size_t group_size;  // a scalar
};

// Every call. Of the scales' shape it checks only the last axis.
Quantization quantization_of(const Call& call, const QuantizationSlots& slots);

// For a call and for a workload's description of one, if it has any quantization.
void require_quantizable(int32_t quantization, kj_dtype out_dtype, int64_t cols);

}  // namespace kjit
