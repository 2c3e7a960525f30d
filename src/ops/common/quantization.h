// A quantized output, as every op that has one declares and checks it.
#pragma once

#include "dispatch/kernel_spec.h"
#include "dispatch/schema.h"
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

constexpr Argument fnuz_224_row(int slot) { return {KJ_OPTION(fnuz_224, KJ_FNUZ_224), .slot = slot}; }

// Every call, and `complete`. It clears that option's flag where it changes nothing.
inline void settle_fnuz_224(Problem& problem, int dtype_slot, int flag_slot) {
  if (problem.compiled[dtype_slot] != KJ_E4M3FNUZ) problem.compiled[flag_slot] = 0;
}

// The type that a kernel rounds an output to.
inline KernelSpec::ElementType output_type(kj_dtype dtype, int32_t fnuz_224) {
  return {dtype, dtype == KJ_E4M3FNUZ && fnuz_224 != 0 ? "kj::e4m3fnuz_224" : ""};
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
