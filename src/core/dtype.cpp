#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/text.h"

namespace kjit {
namespace {

struct DtypeFormat {
  std::array<std::string_view, 4> names;
  int exponent_bits;
  int fraction_bits;
  double largest = 0;  // of a quantized type
  int extra_bias = 0;

  [[nodiscard]] constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1 + extra_bias; }
  [[nodiscard]] constexpr uint32_t infinity() const { return ((1U << exponent_bits) - 1) << fraction_bits; }
  [[nodiscard]] constexpr uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }

  // Subnormals share the exponent of the smallest normal number.
  [[nodiscard]] int exponent_of(double value) const {
    return std::max(static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7FF) - 1023, 1 - bias());
  }
};

// Indexed by kj_dtype.
constexpr std::array<DtypeFormat, 9> kDtypeFormats{{
    {{"none"}, 1, 0},
    {{"f32", "fp32", "float32", "float"}, 8, 23},
    {{"f16", "fp16", "float16", "half"}, 5, 10},
    {{"bf16", "bfloat16"}, 8, 7},
    {{"e4m3fn", "float8_e4m3fn", "fp8_e4m3fn"}, 4, 3, 448},
    {{"e4m3fnuz", "float8_e4m3fnuz", "fp8_e4m3fnuz"}, 4, 3, 240, 1},
    {{"i8", "int8"}, 1, 0, 127},
    {{"i32", "int32"}, 1, 0},
    {{"bool"}, 1, 0},
}};

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

}  // namespace

std::string_view dtype_name(kj_dtype dtype) { return kDtypeFormats.at(dtype).names[0]; }

std::optional<kj_dtype> parse_dtype(std::string_view text) {
  std::string name = lowercase(text);
  if (name.starts_with("torch.")) name.erase(0, std::strlen("torch."));
  for (size_t dtype = 0; dtype < kDtypeFormats.size() && !name.empty(); ++dtype) {
    const auto& names = kDtypeFormats[dtype].names;
    if (std::find(names.begin(), names.end(), name) != names.end()) return static_cast<kj_dtype>(dtype);
  }
  return std::nullopt;
}

double read_element(kj_dtype dtype, const void* address) {
  const DtypeFormat& type = kDtypeFormats[dtype];
  uint32_t bits = 0;
  if (dtype_size(dtype) == 4) std::memcpy(&bits, address, 4);
  if (dtype_size(dtype) == 2) std::memcpy(&bits, address, 2);
  if (dtype_size(dtype) == 1) std::memcpy(&bits, address, 1);
  if (dtype == KJ_I8) return static_cast<int8_t>(bits);
  if (dtype >= KJ_I32) return static_cast<int32_t>(bits);
  const uint32_t magnitude = bits & (type.sign() - 1);
  const double sign = 1.0 - 2.0 * static_cast<int>((bits & type.sign()) != 0);
  if (is_quantized(dtype)) {
    if (dtype == KJ_E4M3FN ? magnitude == 0x7F : bits == 0x80) {
      return std::nan("");  // and neither has infinities
    }
  } else if (magnitude >= type.infinity()) {
    return magnitude == type.infinity() ? sign * HUGE_VAL : std::nan("");
  }
  const uint32_t exponent = std::max(magnitude >> type.fraction_bits, 1U);
  const uint32_t significand = magnitude - ((exponent - 1) << type.fraction_bits);
  return sign * significand * power_of_two(static_cast<int>(exponent) - type.bias() - type.fraction_bits);
}

void write_element(kj_dtype dtype, void* address, double value) {
  const DtypeFormat& type = kDtypeFormats[dtype];
  if (dtype == KJ_I8) value = std::clamp(std::rint(value), -type.largest, type.largest);
  if (dtype >= KJ_I8) {
    const auto whole =
        static_cast<int32_t>(dtype == KJ_BOOL ? std::ceil(std::clamp(value, 0.0, 1.0)) : value);
    std::memcpy(address, &whole, dtype_size(dtype));
    return;
  }
  if (is_quantized(dtype)) value = std::clamp(value, -type.largest, type.largest);
  uint32_t bits = std::isnan(value) ? type.sign() - 1 : type.infinity();
  if (const int exponent = type.exponent_of(value); exponent <= type.bias() + (is_quantized(dtype) ? 1 : 0)) {
    // A significand that rounds up past its last value carries into the exponent, and so to infinity.
    const double significand = std::rint(std::abs(value) * power_of_two(type.fraction_bits - exponent));
    bits = (static_cast<uint32_t>(exponent + type.bias() - 1) << type.fraction_bits) +
           static_cast<uint32_t>(significand);
  }
  if (std::signbit(value)) bits |= type.sign();
  if (dtype == KJ_E4M3FNUZ) bits = std::isnan(value) ? type.sign() : bits == type.sign() ? 0 : bits;
  std::memcpy(address, &bits, dtype_size(dtype));
}

double rounded(kj_dtype dtype, double value) {
  uint32_t element = 0;
  write_element(dtype, &element, value);
  return read_element(dtype, &element);
}

double largest_value(kj_dtype dtype) { return kDtypeFormats[dtype].largest; }

double unit_in_last_place(kj_dtype dtype, double value) {
  if (dtype >= KJ_I8) return 1;
  const DtypeFormat& type = kDtypeFormats[dtype];
  return power_of_two(type.exponent_of(value) - type.fraction_bits);
}

}  // namespace kjit
