// A user's template, as read from its files. docs/templates.md gives the format.
#pragma once

#include <deque>

#include "dispatch/op.h"
#include "ops/user/formula.h"

namespace kjit::user {

// The format's limits, which are below the library's.
inline constexpr int kMostTensors = 14;
inline constexpr int kMostScalars = 14;
inline constexpr int kMostCompiled = 18;  // with the dtype and `aligned`
inline constexpr int kMostSizes = 4;
inline constexpr int kMostParams = 6;
static_assert(kMostTensors <= kMaxOperands && kMostScalars <= kMaxScalars && kMostCompiled <= kMaxCompiled &&
              kMostSizes <= kMaxSizes && kMostParams <= kMaxParams);

// What a tensor with a fixed dtype may have.
inline constexpr DtypeSet kTensorDtypes = kFloats | kE4m3 | DtypeSet{KJ_I8, KJ_I32, KJ_BOOL};

// A formula's variables are a problem's compiled fields, then its sizes, then a choice's parameters. The
// dtype's place holds the size of an element.
inline constexpr int kAligned = 1;
inline constexpr int kFirstSize = kMostCompiled;
inline constexpr int kFirstParam = kFirstSize + kMostSizes;
static_assert(kFirstParam + kMostParams <= kMaxVariables);

inline int place_of(const Field& field) {
  return field.slot + (field.stage == Field::Stage::size ? kFirstSize : 0);
}

using ValueRange = std::optional<std::pair<double, double>>;  // of the inputs that it is tried on

struct TensorArgument {
  std::string_view name;
  kj_dtype dtype;  // or kNoDtype for the call's
  std::vector<Formula> shape;
  ValueRange range;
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
  Formula blocks;
  std::optional<Formula> requirement;
};

// It points into itself, so it stays where it was read.
struct Description {
  // `path` is where `root` was read from.
  Description(const JsonNode& root, const std::string& path);
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;

  // Finds each dimension from the first axis that is a multiple of it alone, and gives a bit for each found.
  // Tensors may be null.
  uint32_t deduce(std::span<const kj_tensor* const> given, Variables& variables) const;

  [[nodiscard]] const UserVariant& variant_of(const Choice& choice) const {
    return user_variants[choice.variant - variants.data()];
  }

  std::deque<std::string> texts;
  std::string origin;
  std::string_view name;
  std::string digest;  // of both files
  std::string source_name;
  std::string source;

  std::vector<kj_dtype> dtypes;
  std::vector<Field> fields;  // the dtype, `aligned`, the dimensions and the compiled scalars
  std::vector<Field> dimensions;
  std::vector<Operand> operands;  // one for each tensor
  std::vector<TensorArgument> tensors;
  std::vector<ScalarArgument> scalars;
  std::vector<UserVariant> user_variants;
  std::vector<Variant> variants;  // one for each of those
  Choice default_choice;
  std::optional<Choice> reference;
  double tolerance = 0;  // relative L2, or 0 for what the dtype suggests
};

}  // namespace kjit::user
