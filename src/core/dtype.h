// Element types: one table of their traits, sets of them, and conversions on the CPU for references and
// tests.
#pragma once

#include <kernjit/kernjit.h>

#include <array>
#include <bit>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kjit {

// The dtype of an optional tensor that a call left out.
inline constexpr kj_dtype kNoDtype = 0;

struct DtypeTraits {
  enum class Encoding : uint8_t {
    ieee,             // with infinities and NaNs
    finite,           // "fn": no infinities, and the largest magnitude is NaN
    finite_one_zero,  // "fnuz": no infinities, the bias is one more, and -0 is NaN
    signed_integer,
    unsigned_integer,
    boolean,
  };

  std::array<std::string_view, 4> names;  // ours, then PyTorch's and NumPy's, then others that are read
  int size;
  Encoding encoding;
  int exponent_bits = 0;
  int fraction_bits = 0;
  double saturates_at = 0;  // only a quantized dtype does

  [[nodiscard]] constexpr bool is_float() const { return exponent_bits != 0; }
};

// Indexed by kj_dtype.
inline constexpr auto kDtypeTraits = [] {
  using Encoding = DtypeTraits::Encoding;
  return std::to_array<DtypeTraits>({
      {{"none"}, 0, Encoding::boolean},
      {{"f32", "float32", "fp32", "float"}, 4, Encoding::ieee, 8, 23},
      {{"f16", "float16", "fp16", "half"}, 2, Encoding::ieee, 5, 10},
      {{"bf16", "bfloat16"}, 2, Encoding::ieee, 8, 7},
      {{"e4m3fn", "float8_e4m3fn", "fp8_e4m3fn"}, 1, Encoding::finite, 4, 3, 448},
      {{"e4m3fnuz", "float8_e4m3fnuz", "fp8_e4m3fnuz"}, 1, Encoding::finite_one_zero, 4, 3, 240},
      {{"i8", "int8"}, 1, Encoding::signed_integer, 0, 0, 127},
      {{"i32", "int32"}, 4, Encoding::signed_integer},
      {{"bool", "bool"}, 1, Encoding::boolean},
      {{"i64", "int64"}, 8, Encoding::signed_integer},
      {{"u8", "uint8"}, 1, Encoding::unsigned_integer},
      {{"e5m2", "float8_e5m2", "fp8_e5m2"}, 1, Encoding::ieee, 5, 2, 57344},
  });
}();

// Every call asks for sizes, so they get a cache line of their own.
inline constexpr auto kDtypeSizes = [] {
  std::array<uint8_t, kDtypeTraits.size()> sizes{};
  for (size_t dtype = 0; dtype < sizes.size(); ++dtype) sizes[dtype] = kDtypeTraits[dtype].size;
  return sizes;
}();

constexpr bool is_dtype(kj_dtype dtype) { return dtype > kNoDtype && dtype < std::ssize(kDtypeTraits); }
constexpr int64_t dtype_size(kj_dtype dtype) { return kDtypeSizes[dtype]; }
constexpr bool is_float(kj_dtype dtype) { return kDtypeTraits[dtype].is_float(); }
constexpr bool is_quantized(kj_dtype dtype) { return kDtypeTraits[dtype].saturates_at != 0; }
// Of a quantized dtype.
constexpr double largest_value(kj_dtype dtype) { return kDtypeTraits[dtype].saturates_at; }

// Such as "bf16", "e4m3fn" or "none": also the names in the templates, where a bool is a `boolean`.
inline std::string_view dtype_name(kj_dtype dtype) { return kDtypeTraits.at(dtype).names[0]; }
// As PyTorch and NumPy spell it, such as "bfloat16".
inline std::string_view framework_name(kj_dtype dtype) { return kDtypeTraits.at(dtype).names[1]; }

// Also takes the spellings of frameworks and configs, such as "BF16" and "torch.bfloat16".
std::optional<kj_dtype> parse_dtype(std::string_view text);

// What a tensor or a field may have. A set lists its members, so a new dtype joins none by accident.
class DtypeSet {
 public:
  constexpr DtypeSet() = default;
  constexpr DtypeSet(std::initializer_list<kj_dtype> dtypes) {
    for (const kj_dtype dtype : dtypes) bits_ |= 1U << dtype;
  }

  constexpr DtypeSet operator|(DtypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  // `dtype` is one, or kNoDtype.
  [[nodiscard]] constexpr bool has(kj_dtype dtype) const { return (bits_ >> dtype & 1) != 0; }
  [[nodiscard]] constexpr kj_dtype first() const { return std::countr_zero(bits_); }
  [[nodiscard]] constexpr kj_dtype last() const { return 31 - std::countl_zero(bits_); }
  [[nodiscard]] std::vector<kj_dtype> members() const;
  // "f32, f16 or bf16"
  [[nodiscard]] std::string describe(std::string_view (*name)(kj_dtype) = dtype_name) const;

 private:
  static_assert(kDtypeTraits.size() <= 32);
  uint32_t bits_ = 0;
};

inline constexpr DtypeSet kFloats{KJ_F32, KJ_F16, KJ_BF16};
inline constexpr DtypeSet kE4m3{KJ_E4M3FN, KJ_E4M3FNUZ};

double read_element(kj_dtype dtype, const void* address);
// Rounds to nearest even. A quantized dtype saturates, and so does a u8. A wider integer is truncated, and a
// bool is whether the value is above 0.
void write_element(kj_dtype dtype, void* address, double value);
double rounded(kj_dtype dtype, double value);
// The distance between neighbouring values of `dtype` around `value`.
double unit_in_last_place(kj_dtype dtype, double value);

}  // namespace kjit
