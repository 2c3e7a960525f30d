// Shorthands for declaring an op's fields and working with its choices.
#pragma once

#include "core/dtype.h"
#include "device/divisor.h"
#include "dispatch/op.h"
#include "ops/common/limits.h"

namespace kjit {

inline constexpr int64_t kWidestAccess = 16;

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t given_or(int64_t given, int64_t otherwise) { return given == kUnset ? otherwise : given; }

constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// Granlund and Montgomery's multiplier, less its implied top bit.
inline kj::Divisor divisor_of(uint64_t value) {
  const uint64_t shift = std::bit_width(value - 1);
  const __uint128_t excess = (uint64_t{1} << shift) - value;
  return {value, static_cast<uint64_t>((excess << 64) / value) + 1, shift};
}

// For the slowest axis, in a kernel that has more of them compiled in: the quotient is always zero.
inline constexpr kj::Divisor kEndlessAxis{uint64_t{1} << 63, 1, 63};

// A grid of at least so many blocks, for kernels that count them with block_index().
constexpr std::array<uint32_t, 2> blocks_in_lines(int64_t count) {
  return {static_cast<uint32_t>(std::min<int64_t>(count, kj::kBlocksPerLine)),
          static_cast<uint32_t>(ceil_div(count, kj::kBlocksPerLine))};
}

// For a parameter that is derived: the one given, or else those to try, the best first.
inline std::vector<int64_t> given_or_any(int64_t given, std::initializer_list<int64_t> others) {
  return given == kUnset ? others : std::vector{given};
}

// The largest power of two, up to kWidestAccess, that divides all that was or-ed into the argument.
constexpr int32_t alignment_of(uint64_t address_bits) {
  address_bits |= kWidestAccess;
  return static_cast<int32_t>(address_bits & -address_bits);
}

// By default, of an optional float tensor.
constexpr Field dtype_field(std::string_view name, int slot, DtypeSet dtypes = kFloats | DtypeSet{kNoDtype}) {
  return {.name = name,
          .type = Field::Type::dtype,
          .slot = slot,
          .min = dtypes.first(),
          .max = dtypes.last(),
          .dtypes = dtypes};
}

constexpr Field word_field(std::string_view name, int slot, std::span<const std::string_view> words) {
  return {.name = name,
          .type = Field::Type::word,
          .slot = slot,
          .min = 0,
          .max = std::ssize(words) - 1,
          .words = words};
}

// A run-time size that follows the traffic.
constexpr Field size_field(std::string_view name, int slot, int64_t max) {
  return {.name = name,
          .stage = Field::Stage::size,
          .slot = slot,
          .max = max,
          .required = true,
          .follows_batch = true};
}

constexpr Field derived_field(std::string_view name, double (*derive)(const Problem&)) {
  return {.name = name, .stage = Field::Stage::derived, .follows_batch = true, .derive = derive};
}

constexpr Field wave_field(std::string_view name, int slot, double (*derive)(const Problem&, int sms),
                           double (*of_recipe)(const Choice&)) {
  return {.name = name,
          .stage = Field::Stage::derived,
          .slot = slot,
          .follows_batch = true,
          .derive_for_sms = derive,
          .of_recipe = of_recipe};
}

constexpr Field per_sm_field(std::string_view name, double (*derive)(const Problem&)) {
  Field field = derived_field(name, derive);
  field.per_sm = true;
  return field;
}

constexpr Field align_field(int slot) {
  return {.name = "align",
          .slot = slot,
          .min = 2,
          .max = kWidestAccess,
          .power_of_two = true,
          .follows_batch = true};
}

// Every op's first field.
constexpr Field main_dtype_field(DtypeSet dtypes) {
  Field field = dtype_field("dtype", 0, dtypes);
  field.required = true;
  return field;
}
inline constexpr Field kDtypeField = main_dtype_field(kFloats);

inline KernelSpec::ElementType element_type(const Problem& problem, int slot) {
  return {problem.compiled[slot]};
}

// For a structured binding.
template <size_t kCount>
std::array<int64_t, kCount> first_sizes(const Problem& problem) {
  std::array<int64_t, kCount> sizes{};
  std::copy_n(problem.sizes.begin(), kCount, sizes.begin());
  return sizes;
}

inline int64_t element_size(const Problem& problem) { return dtype_size(problem.compiled[kDtypeField.slot]); }

// Gives each compiled field that is unset its value from `defaults`, or else the least it can have.
inline void fill_unset(Problem& problem, std::initializer_list<std::pair<int, int32_t>> defaults) {
  for (const auto& [slot, value] : defaults) {
    if (problem.compiled[slot] == kUnset) problem.compiled[slot] = value;
  }
  for (const Field& field : problem.op->fields()) {
    if (field.stage == Field::Stage::compiled && field.get(problem) == kUnset) field.set(problem, field.min);
  }
}

}  // namespace kjit
