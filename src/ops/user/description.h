// A user's template, as read from its files. docs/templates.md gives the format.
#pragma once

#include <deque>

#include "dispatch/op.h"
#include "ops/user/formula.h"
#include "ops/user/source_text.h"

namespace kjit::user {

// The format's limits, which are below the library's.
inline constexpr int kMostTensors = 14;
inline constexpr int kMostScalars = 14;
inline constexpr int kMostCompiled = 18;  // with the dtype and `aligned`
inline constexpr int kMostSizes = 4;
inline constexpr int kMostParams = 6;
static_assert(kMostTensors <= kMaxOperands && kMostScalars <= kMaxScalars && kMostCompiled <= kMaxCompiled &&
              kMostSizes <= kMaxSizes && kMostParams <= kMaxParams);

inline constexpr DtypeSet kTensorDtypes =
    kFloats | kE4m3 | DtypeSet{KJ_E5M2, KJ_I8, KJ_U8, KJ_I32, KJ_I64, KJ_BOOL};

// A formula's variables are a problem's compiled fields, then its sizes, then a choice's parameters. The
// dtype's place holds the size of an element.
inline constexpr int kAligned = 1;
inline constexpr int kFirstSize = kMostCompiled;
inline constexpr int kFirstParam = kFirstSize + kMostSizes;
static_assert(kFirstParam + kMostParams <= kMaxVariables);
inline constexpr int kNoPlace = -1;

inline int place_of(const Field& field) {
  return field.slot + (field.stage == Field::Stage::size ? kFirstSize : 0);
}

// An end of the range of values that an input is tried on.
struct RangeEnd {
  double number = 0;
  std::optional<Formula> formula{};

  double operator()(const Variables& variables) const {
    return formula ? static_cast<double>((*formula)(variables)) : number;
  }
};
using ValueRange = std::optional<std::pair<RangeEnd, RangeEnd>>;

struct Axis {
  Formula extent;
  // If that is slope * dimension + offset: the dimension's place, which the axis then tells.
  int tells = kNoPlace;
  int64_t slope = 1;
  int64_t offset = 0;
};

struct TensorArgument {
  enum class Role : uint8_t { input, output, inout };
  enum class Strides : uint8_t { dense, unit_last, any };

  std::string_view name;
  Role role = Role::input;
  Strides strides = Strides::dense;
  kj_dtype dtype = kNoDtype;     // the first that it may have, or kNoDtype for the call's
  int dtype_slot = kNoPlace;     // of a compiled field, if it may have several
  int presence_slot = kNoPlace;  // of a compiled flag, if it is optional
  std::vector<Axis> shape{};
  bool folded = false;  // its first axis stands for any number of leading axes
  ValueRange range{};
  bool distinct = false;

  [[nodiscard]] bool is_optional() const { return presence_slot != kNoPlace; }
  [[nodiscard]] bool is_in(const Problem& problem) const {
    return !is_optional() || problem.compiled[presence_slot] == 1;
  }
  [[nodiscard]] kj_dtype dtype_in(const Problem& problem) const {
    return dtype_slot != kNoPlace ? problem.compiled[dtype_slot]
           : dtype != kNoDtype    ? dtype
                                  : problem.compiled[0];
  }
  // A bit for the place of each dimension that its shape tells.
  [[nodiscard]] uint32_t told() const;
};

struct ScalarArgument {
  enum class Type : uint8_t { real, integer, flag };

  std::string_view name;
  Type type;
  std::optional<Field> compiled;
  ValueRange range;
};

struct UserVariant {
  std::string_view name;
  std::string_view function;
  std::vector<Field> params;
  std::vector<std::vector<int64_t>> values;  // of each parameter; the first is its default
  Formula threads;
  std::vector<Formula> blocks;  // along x, and maybe y and z
  std::optional<Formula> requirement;
  std::optional<Formula> shared_bytes;
  std::optional<Formula> cluster;
};

// It points into itself, so it stays where it was read.
struct Description {
  // `path` is where `root` was read from, or empty. `inline_text` stands in for the source file.
  Description(const JsonNode& root, const std::string& path,
              const std::optional<std::string>& inline_text = {});
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;

  [[nodiscard]] const UserVariant& variant_of(const Choice& choice) const {
    return user_variants[choice.variant - variants.data()];
  }

  std::deque<std::string> texts;
  std::string origin;
  std::string_view name;
  std::string digest;  // of the description, the source and its headers
  SourceText source;

  std::vector<kj_dtype> dtypes;
  // The dtype, `aligned`, the dimensions, the compiled scalars, and what is compiled in of the tensors.
  std::vector<Field> fields;
  std::vector<Field> dimensions;
  uint32_t optional_dimensions = 0;  // a bit for the place of each that only optional tensors tell
  std::vector<Operand> operands;     // one for each tensor
  std::vector<TensorArgument> tensors;
  size_t typed_tensor = 0;  // the first that is always there and has the call's dtype
  std::vector<ScalarArgument> scalars;
  std::optional<Formula> workspace;
  std::optional<Formula> flops;
  std::vector<UserVariant> user_variants;
  std::vector<Variant> variants;  // one for each of those
  Choice default_choice;
  std::optional<Choice> reference;
  double tolerance = 0;  // relative L2, or 0 for what the dtype suggests

  // The relative L2 error that a check allows an output of this dtype.
  [[nodiscard]] double tolerance_for(kj_dtype dtype) const;
};

}  // namespace kjit::user
