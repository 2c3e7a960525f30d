// Whole-number arithmetic in a template's description, such as "rows * ceil_div(cols, threads)". It is data:
// parsed once, evaluated on every call, and never pasted into source.
#pragma once

#include <array>

#include "core/json.h"

namespace kjit::user {

inline constexpr size_t kMaxVariables = 32;
using Variables = std::array<int64_t, kMaxVariables>;

class Formula {
 public:
  enum class Kind : uint8_t { number, variable, operation };
  struct Step {
    Kind kind;
    int64_t value;  // the number, the variable's place or the operation's
  };

  // From a number or a string. `names` has each variable's at its place, or "" where it may not be used.
  // The first `skipped` letters of a string are no part of it.
  Formula(const JsonNode& node, const Words& names, size_t skipped = 0);

  // Refuses an overflow or a division by zero.
  [[nodiscard]] int64_t operator()(const Variables& variables) const {
    if (steps_.size() > 1) return evaluate(variables);
    return steps_[0].kind == Kind::number ? steps_[0].value : variables[steps_[0].value];
  }
  // A bit for each variable that it uses.
  [[nodiscard]] uint32_t uses() const { return uses_; }
  [[nodiscard]] const std::string& text() const { return text_; }
  // For a front end that evaluates it on symbolic sizes.
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  static std::string_view operation_name(const Step& step);

 private:
  class Parser;

  [[nodiscard]] int64_t evaluate(const Variables& variables) const;

  std::string text_;
  std::vector<Step> steps_;  // operands before their operation
  uint32_t uses_ = 0;
};

}  // namespace kjit::user
