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
  // From a number or a string. `names` has each variable's at its place, or "" where it may not be used.
  Formula(const JsonNode& node, const Words& names);

  // Refuses an overflow or a division by zero.
  [[nodiscard]] int64_t operator()(const Variables& variables) const;
  // A bit for each variable that it uses.
  [[nodiscard]] uint32_t uses() const { return uses_; }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  class Parser;
  enum class Kind : uint8_t { number, variable, operation };
  struct Step {
    Kind kind;
    int64_t value;  // the number, the variable's place or the operation's
  };

  std::string text_;
  std::vector<Step> steps_;  // operands before their operation
  uint32_t uses_ = 0;
};

}  // namespace kjit::user
