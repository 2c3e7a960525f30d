// An op's arguments, declared once: a row for each member of its C struct, and one for each option bit.
// The operands, the C entry, kernjit/ops.hpp, the Python function and the torch op all follow from the rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <type_traits>

#include "dispatch/call.h"

namespace kjit {

// What every op's struct starts with. It has no rows.
struct ArgsHeader {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
};

inline constexpr int kNoSlot = -1;

// How Python takes an argument.
enum class Passing : uint8_t {
  keyword,
  positional,    // or by keyword. It has a default unless it, or a later positional one, is required.
  own_function,  // an option that is a function of its name, as log_softmax is
  as_previous,   // another type that the row before takes, as prepared weights are for `weight`
};

// One row. Python's signature has the positional rows in their order, and then the keyword rows in theirs.
// C and C++ go by `offset`.
struct Argument {
  enum class Type : uint8_t {
    tensor,                // const kj_tensor*
    real,                  // double
    integer,               // int64_t, or an array of them
    expression,            // const kj_expression*
    expression_arguments,  // const double*
    expression_tensors,    // an array of const kj_tensor*
    conv2d_weights,        // const kj_conv2d_weights*
    linear_weights,        // const kj_linear_weights*
    option,                // a bit of ArgsHeader::options
  };

  // ---- From KJ_MEMBER or KJ_OPTION ----
  std::string_view name;
  Type type;
  size_t offset = 0;
  size_t size = 0;
  kj_options bit = 0;
  std::string_view bit_name{};

  // Where it goes: a tensor in Call::tensors, and another member in Call::scalars, from this slot on. An
  // option with a slot is compiled in: it sets that slot of Problem::compiled, and is a flag field.
  int slot = kNoSlot;
  Passing passing = Passing::keyword;
  Operand::Access access = Operand::Access::read;
  bool required = false;  // in C and C++. Python makes a required output that is left out.
  DtypeSet dtypes = kFloats;
  std::array<int, 2> in_place_on{kNoSlot, kNoSlot};
  // Of a number, as the struct's initializer has it. Without one Python's default is None, and C's is 0.
  std::optional<double> default_value{};
  bool refuses_zero = false;                  // in Python, where a 0 for "left out" would hide a mistake
  std::span<const std::string_view> words{};  // Python's for the values from 0 up
  std::string_view constant{};                // the bool of the kernels' Config that a compiled option sets
  std::string_view alias{};                   // a second keyword
  bool has_tensor_form = false;               // of a number: Python passes a tensor for it on to the next row

  [[nodiscard]] constexpr bool is_tensor() const { return type == Type::tensor; }
  [[nodiscard]] constexpr bool has_operands() const {
    return is_tensor() || type == Type::expression_tensors;
  }
  [[nodiscard]] constexpr bool is_prepared_weights() const {
    return type == Type::conv2d_weights || type == Type::linear_weights;
  }
  [[nodiscard]] constexpr bool is_option() const { return type == Type::option; }
  [[nodiscard]] constexpr bool is_output() const { return access == Operand::Access::write; }
  [[nodiscard]] constexpr bool is_compiled_option() const { return is_option() && slot != kNoSlot; }
  // The elements of an array, and 1 for any other member.
  [[nodiscard]] constexpr size_t count() const { return size / sizeof(Scalar); }

  template <class Member>
  static constexpr Type type_of() {
    if constexpr (std::is_same_v<Member, const kj_tensor*>)
      return Type::tensor;
    else if constexpr (std::is_same_v<Member, double>)
      return Type::real;
    else if constexpr (std::is_same_v<Member, const kj_expression*>)
      return Type::expression;
    else if constexpr (std::is_same_v<Member, const double*>)
      return Type::expression_arguments;
    else if constexpr (std::is_same_v<std::remove_extent_t<Member>, const kj_tensor*>)
      return Type::expression_tensors;
    else if constexpr (std::is_same_v<Member, const kj_conv2d_weights*>)
      return Type::conv2d_weights;
    else if constexpr (std::is_same_v<Member, const kj_linear_weights*>)
      return Type::linear_weights;
    else {
      static_assert(std::is_same_v<std::remove_extent_t<Member>, int64_t>,
                    "no Argument::Type fits this member");
      return Type::integer;
    }
  }
};

// These start a row. `Args` must name the op's struct.
#define KJ_MEMBER(member)                                                                                 \
  .name = #member, .type = Argument::type_of<decltype(Args::member)>(), .offset = offsetof(Args, member), \
  .size = sizeof(decltype(Args::member))
#define KJ_OPTION(keyword, flag) \
  .name = #keyword, .type = Argument::Type::option, .bit = (flag), .bit_name = #flag

// Every op has it. Only rows that were added after its release come later.
inline constexpr Argument kDependentLaunchRow{KJ_OPTION(dependent_launch, KJ_DEPENDENT_LAUNCH)};
// What every op takes in C. Only a workspace query reads the second, so it has no row.
inline constexpr kj_options kCommonOptions = KJ_DEPENDENT_LAUNCH | KJ_EXACT_WORKSPACE;

// An op without a C struct has only a name and operands.
struct Schema {
  std::string_view name;
  std::span<const Operand> operands;  // by slot; one with no name is a sibling op's
  std::span<const Argument> arguments{};
  size_t scalar_slots = 0;
  kj_options options = kCommonOptions;  // all that it takes
  size_t struct_size = 0;
  size_t first_struct_size = 0;  // in the release that introduced the struct
};

// Each ops/<op>/schema.h specializes it for its C struct, through KJ_DEFINE_SCHEMA.
template <class Args>
inline constexpr Schema kSchema = Args::has_no_schema;

// For ops that share a run of rows.
template <size_t... kSizes>
constexpr auto join_rows(const std::array<Argument, kSizes>&... parts) {
  std::array<Argument, (kSizes + ...)> rows{};
  auto next = rows.begin();
  ((next = std::copy(parts.begin(), parts.end(), next)), ...);
  return rows;
}

// Whether each member after the header has exactly one row.
constexpr bool rows_tile(std::span<const Argument> rows, size_t struct_size) {
  for (size_t offset = sizeof(ArgsHeader); offset < struct_size; offset += sizeof(Scalar)) {
    const auto covers = [&](const Argument& row) {
      return row.offset <= offset && offset < row.offset + row.size;
    };
    if (std::count_if(rows.begin(), rows.end(), covers) != 1) return false;
  }
  return true;
}

// Whether each slot is in range, and no two rows share one.
constexpr bool slots_fit(std::span<const Argument> rows, size_t tensor_slots, size_t scalar_slots) {
  uint64_t tensors = 0;
  uint64_t scalars = 0;
  for (const Argument& row : rows) {
    if (row.is_option() || row.is_prepared_weights()) continue;
    uint64_t& taken = row.has_operands() ? tensors : scalars;
    if (row.slot == kNoSlot || row.slot + row.count() > (row.has_operands() ? tensor_slots : scalar_slots))
      return false;
    const uint64_t own = ((uint64_t{1} << row.count()) - 1) << row.slot;
    if ((taken & own) != 0) return false;
    taken |= own;
  }
  return true;
}

template <const auto& kRows, size_t kTensorSlots>
inline constexpr auto kOperandsOf = [] {
  std::array<Operand, kTensorSlots> operands{};
  for (const Argument& row : kRows) {
    for (size_t i = 0; row.has_operands() && i < row.count(); ++i)
      operands[row.slot + i] = {row.name, row.access, row.required, row.dtypes, row.in_place_on, row.alias};
  }
  return operands;
}();

template <class Args, const auto& kRows, size_t kTensorSlots, size_t kScalarSlots>
constexpr Schema make_schema(std::string_view name, size_t first_struct_size) {
  static_assert(offsetof(Args, options) == offsetof(ArgsHeader, options));
  static_assert(rows_tile(kRows, sizeof(Args)), "a member of the C struct has no row, or two");
  static_assert(kTensorSlots <= kMaxOperands && kScalarSlots <= kMaxScalars, "Call needs longer arrays");
  static_assert(slots_fit(kRows, kTensorSlots, kScalarSlots), "a row's slot is missing, taken or too high");
  Schema schema{name,
                kOperandsOf<kRows, kTensorSlots>,
                kRows,
                kScalarSlots,
                kCommonOptions,
                sizeof(Args),
                first_struct_size};
  for (const Argument& row : kRows) schema.options |= row.bit;
  return schema;
}

}  // namespace kjit

// The size of a struct that ended with `member`.
#define KJ_SIZE_THROUGH(Struct, member) (offsetof(Struct, member) + sizeof(decltype(Struct::member)))

// `slots` is the namespace with kTensors, kScalars and schema::`rows`, and `last_member` ended the struct in
// its first release.
#define KJ_DEFINE_SCHEMA(op, slots, rows, last_member)                                    \
  template <>                                                                             \
  inline constexpr kjit::Schema kjit::kSchema<kj_##op##_args> =                           \
      kjit::make_schema<kj_##op##_args, kjit::slots::schema::rows, kjit::slots::kTensors, \
                        kjit::slots::kScalars>(#op, KJ_SIZE_THROUGH(kj_##op##_args, last_member))
