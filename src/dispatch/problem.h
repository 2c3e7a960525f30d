// A call reduced to the numbers that decide which kernel serves it.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/dtype.h"
#include "core/text.h"

namespace kjit {

class Op;
struct Choice;

// In a problem or choice that a file or a command line gave only in part.
inline constexpr int64_t kUnset = -1;

inline constexpr size_t kMaxCompiled = 32;
inline constexpr size_t kMaxSizes = 6;
inline constexpr size_t kMaxWaveFields = 2;

struct Problem {
  const Op* op = nullptr;
  // What is compiled in. With the op and the device, these key the launch memo.
  std::array<int32_t, kMaxCompiled> compiled{};
  // What arrives at run time, such as the row count. Tables cut these into ranges.
  std::array<int64_t, kMaxSizes> sizes{};

  bool operator==(const Problem&) const = default;
};

// Every problem with `smallest`'s compiled fields and sizes from its to `largest`'s.
struct ProblemRange {
  Problem smallest;
  Problem largest;

  bool operator==(const ProblemRange&) const = default;

  // To hold the other's sizes as well.
  void widen(const ProblemRange& other);
};

// A fact about a problem that its op publishes by name, for tables to test and workloads to state.
struct Field {
  enum class Stage : uint8_t { compiled, size, derived };
  enum class Type : uint8_t { integer, dtype, flag, word };

  std::string_view name;
  Stage stage = Stage::compiled;
  Type type = Type::integer;
  int slot = 0;  // in Problem::compiled or Problem::sizes, or among the op's fields of whole waves
  int64_t min = 1;
  int64_t max = 1;
  bool power_of_two = false;
  int64_t step = 1;       // that it is a multiple of
  bool required = false;  // otherwise Op::complete has a default for it
  // It can differ between calls that hold the same row. A batch-invariant problem passes over rules that test
  // it.
  bool follows_batch = false;
  std::span<const std::string_view> words{};  // of Type::word, for the values from 0 up
  DtypeSet dtypes{};                          // of Type::dtype, whose min and max are its first and last
  // Derived fields only. It must never rise and then fall, or the reverse, as one size grows.
  double (*derive)(const Problem&) = nullptr;
  // What `derive` gives is divided by the GPU's SM count, so that a rule on it fits GPUs of any size.
  bool per_sm = false;
  // In place of `derive`, for a fact of whole waves on so many SMs. It goes up and down as a size grows, and
  // its values have no order.
  double (*derive_for_sms)(const Problem&, int sms) = nullptr;
  // Such facts suggest a recipe: the one for which this gives the same values, unless those are all 0.
  double (*of_recipe)(const Choice&) = nullptr;
  // For `tune --generalize`. A choice is sized for this axis, so a value between two measured ones goes with
  // the larger.
  bool rounds_up = false;
  // Likewise: a rule measured with one value serves them all.
  bool is_minor = false;
  // A second name that every reader takes. What a program reads back, such as JSON output, has `name`.
  std::string_view alias{};

  [[nodiscard]] constexpr Field aliased(std::string_view other) const {
    Field field = *this;
    field.alias = other;
    return field;
  }
  [[nodiscard]] constexpr Field rounding_up() const {
    Field field = *this;
    field.rounds_up = true;
    return field;
  }
  [[nodiscard]] constexpr Field as_minor() const {
    Field field = *this;
    field.is_minor = true;
    return field;
  }
  [[nodiscard]] constexpr Field following_batch() const {
    Field field = *this;
    field.follows_batch = true;
    return field;
  }
  // For text that people read.
  [[nodiscard]] std::string_view label() const { return alias.empty() ? name : alias; }

  [[nodiscard]] int64_t get(const Problem& problem) const {
    return stage == Stage::size ? problem.sizes[slot] : problem.compiled[slot];
  }
  void set(Problem& problem, int64_t value) const {
    if (stage == Stage::size) problem.sizes[slot] = value;
    if (stage == Stage::compiled) problem.compiled[slot] = static_cast<int32_t>(value);
  }
  [[nodiscard]] double value(const Problem& problem, int sms = 1) const {
    if (stage != Stage::derived) return static_cast<double>(get(problem));
    if (derive_for_sms != nullptr) return derive_for_sms(problem, sms);
    return per_sm ? derive(problem) / sms : derive(problem);
  }

  // Both refuse, without naming the field, what it cannot hold.
  [[nodiscard]] int64_t parse(std::string_view text) const;
  void check(int64_t given) const;
  [[nodiscard]] std::string show(double given) const;
};

constexpr Field flag_field(std::string_view name, int slot) {
  return {.name = name, .type = Field::Type::flag, .slot = slot, .min = 0, .max = 1};
}

// What a reader takes for some fields: their labels, which messages list, and the names that aliases hide.
struct FieldNames {
  Words listed;
  Words unlisted{};

  void add(const Field& field);
  // All but the derived ones, which only a rule can test.
  void add_settable(std::span<const Field> fields);
};

// A problem of `op` with every field unset.
Problem blank_problem(const Op& op);

// With only the required fields of `problem`, completed: the same call without its options.
Problem plain_problem(const Problem& problem);

// "rms_norm dtype=bf16 cols=4096 rows=1..64", and each other field that a plain call has otherwise.
std::string describe(const ProblemRange& range);
inline std::string describe(const Problem& problem) { return describe({problem, problem}); }
// The same with no alias. Tuning journals store it, so it must not change.
std::string key_of(const Problem& problem);

}  // namespace kjit
