#include "core/dtype.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/text.h"

namespace kjit {
namespace {

using Encoding = DtypeTraits::Encoding;

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

struct FloatFormat {
  const DtypeTraits& type;

  [[nodiscard]] int bias() const {
    return (1 << (type.exponent_bits - 1)) - (type.encoding == Encoding::finite_one_zero ? 0 : 1);
  }
  [[nodiscard]] uint32_t infinity() const { return ((1U << type.exponent_bits) - 1) << type.fraction_bits; }
  [[nodiscard]] uint32_t sign() const { return 1U << (type.exponent_bits + type.fraction_bits); }

  // Subnormals share the exponent of the smallest normal number.
  [[nodiscard]] int exponent_of(double value) const {
    return std::max(static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7FF) - 1023, 1 - bias());
  }

  [[nodiscard]] double decode(uint32_t bits) const {
    const uint32_t magnitude = bits & (sign() - 1);
    const double one = bits == magnitude ? 1 : -1;
    if (type.encoding == Encoding::ieee && magnitude >= infinity())
      return magnitude == infinity() ? one * HUGE_VAL : std::nan("");
    if (type.encoding == Encoding::finite && magnitude == sign() - 1) return std::nan("");
    if (type.encoding == Encoding::finite_one_zero && bits == sign()) return std::nan("");
    const uint32_t exponent = std::max(magnitude >> type.fraction_bits, 1U);
    const uint32_t significand = magnitude - ((exponent - 1) << type.fraction_bits);
    return one * significand * power_of_two(static_cast<int>(exponent) - bias() - type.fraction_bits);
  }

  [[nodiscard]] uint32_t encode(double value) const {
    if (type.saturates_at != 0) value = std::clamp(value, -type.saturates_at, type.saturates_at);
    uint32_t bits = std::isnan(value) ? sign() - 1 : infinity();
    if (const int exponent = exponent_of(value);
        exponent <= bias() + (type.encoding == Encoding::ieee ? 0 : 1)) {
      // A significand that rounds up past its last value carries into the exponent, and so to infinity.
      const double significand = std::rint(std::abs(value) * power_of_two(type.fraction_bits - exponent));
      bits = (static_cast<uint32_t>(exponent + bias() - 1) << type.fraction_bits) +
             static_cast<uint32_t>(significand);
    }
    if (std::signbit(value)) bits |= sign();
    if (type.encoding != Encoding::finite_one_zero) return bits;
    return std::isnan(value) ? sign() : bits == sign() ? 0 : bits;
  }
};

int64_t encode_integer(const DtypeTraits& type, double value) {
  if (std::isnan(value)) return 0;
  if (type.encoding == Encoding::boolean) return value > 0 ? 1 : 0;
  if (type.encoding == Encoding::unsigned_integer)
    return std::lrint(std::clamp(value, 0.0, power_of_two(8 * type.size) - 1));
  if (type.saturates_at != 0) return std::lrint(std::clamp(value, -type.saturates_at, type.saturates_at));
  return static_cast<int64_t>(value);
}

// With a constant size each copy is one move, which the references' speed rests on.
void copy_element(void* to, const void* from, int size) {
  if (size == 1) std::memcpy(to, from, 1);
  if (size == 2) std::memcpy(to, from, 2);
  if (size == 4) std::memcpy(to, from, 4);
  if (size == 8) std::memcpy(to, from, 8);
}

}  // namespace

std::optional<kj_dtype> parse_dtype(std::string_view text) {
  std::string name = lowercase(text);
  if (name.starts_with("torch.")) name.erase(0, std::strlen("torch."));
  for (size_t dtype = 0; dtype < kDtypeTraits.size() && !name.empty(); ++dtype) {
    const auto& names = kDtypeTraits[dtype].names;
    if (std::find(names.begin(), names.end(), name) != names.end()) return static_cast<kj_dtype>(dtype);
  }
  return std::nullopt;
}

std::vector<kj_dtype> DtypeSet::members() const {
  std::vector<kj_dtype> dtypes;
  for (kj_dtype dtype = first(); dtype <= last(); ++dtype) {
    if (has(dtype)) dtypes.push_back(dtype);
  }
  return dtypes;
}

std::string DtypeSet::describe(std::string_view (*name)(kj_dtype)) const {
  std::string text;
  for (const kj_dtype dtype : members()) {
    text += format("{}{}", dtype == first() ? "" : dtype == last() ? " or " : ", ", name(dtype));
  }
  return text;
}

double read_element(kj_dtype dtype, const void* address) {
  const DtypeTraits& type = kDtypeTraits[dtype];
  uint64_t bits = 0;
  copy_element(&bits, address, type.size);
  if (type.is_float()) return FloatFormat{type}.decode(static_cast<uint32_t>(bits));
  if (type.encoding != Encoding::signed_integer) return static_cast<double>(bits);
  const int spare_bits = 64 - 8 * type.size;
  return static_cast<double>(static_cast<int64_t>(bits << spare_bits) >> spare_bits);
}

void write_element(kj_dtype dtype, void* address, double value) {
  const DtypeTraits& type = kDtypeTraits[dtype];
  const int64_t bits = type.is_float() ? FloatFormat{type}.encode(value) : encode_integer(type, value);
  copy_element(address, &bits, type.size);
}

double rounded(kj_dtype dtype, double value) {
  uint64_t element = 0;
  write_element(dtype, &element, value);
  return read_element(dtype, &element);
}

double unit_in_last_place(kj_dtype dtype, double value) {
  const DtypeTraits& type = kDtypeTraits[dtype];
  return type.is_float() ? power_of_two(FloatFormat{type}.exponent_of(value) - type.fraction_bits) : 1;
}

}  // namespace kjit
