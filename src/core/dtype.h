// Element types: their names and sizes, and conversions on the CPU for references and tests.
#pragma once

#include <kernjit/kernjit.h>

#include <optional>
#include <string_view>

namespace kjit {

// The dtype of an optional tensor that a call left out.
inline constexpr kj_dtype kNoDtype = 0;

constexpr bool is_dtype(kj_dtype dtype) { return dtype >= KJ_F32 && dtype <= KJ_BOOL; }
constexpr bool is_quantized(kj_dtype dtype) { return dtype >= KJ_E4M3FN && dtype <= KJ_I8; }
constexpr int64_t dtype_size(kj_dtype dtype) {
  constexpr int64_t kSizes = 0x141112240;  // a hexadecimal digit for each
  return kSizes >> 4 * dtype & 0xF;
}

// Such as "bf16", "e4m3fn" or "none": also the names in the templates, where a bool is a `boolean`.
std::string_view dtype_name(kj_dtype dtype);

// Also takes the spellings of frameworks and configs, such as "BF16" and "torch.bfloat16".
std::optional<kj_dtype> parse_dtype(std::string_view text);

double read_element(kj_dtype dtype, const void* address);
// Rounds to nearest even. An fp8 saturates, and a bool is whether the value is above 0. Not for i8.
void write_element(kj_dtype dtype, void* address, double value);
double rounded(kj_dtype dtype, double value);
// Of a quantized dtype.
double largest_value(kj_dtype dtype);
// The distance between neighbouring values of `dtype` around `value`.
double unit_in_last_place(kj_dtype dtype, double value);

}  // namespace kjit
