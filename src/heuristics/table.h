// A tuning table as read from its file. docs/tuning.md gives the format.
#pragma once

#include <cmath>

#include "core/json.h"
#include "dispatch/op.h"

namespace kjit {

// A test of one field: that it is one of `values`, or without any, that it lies between the bounds.
struct Condition {
  const Field* field = nullptr;
  double min = -HUGE_VAL;
  double max = HUGE_VAL;
  std::vector<double> values{};

  [[nodiscard]] bool holds(double value) const { return holds_for_some(value, value); }
  [[nodiscard]] bool holds_for_some(double low, double high) const;
  [[nodiscard]] bool holds_for_all(double low, double high) const {
    return low == high ? holds(low) : values.empty() && min <= low && high <= max;
  }
};

// "cols is 4096, not at most 768"
std::string describe_mismatch(const Condition& condition, double value);

struct Rule {
  const Op* op = nullptr;
  std::vector<Condition> when;
  Choice choice;       // with the parameters that the rule leaves out unset
  std::string origin;  // "h100.json: rules[3]"
};

struct Table {
  std::string origin;
  std::string digest;              // of the text
  std::vector<std::string> archs;  // empty: any
  std::string gpu;                 // empty: any
  std::vector<Rule> rules;

  [[nodiscard]] bool applies_to(const Target& target) const;
  // "gfx1200, gfx1201", or "any arch".
  [[nodiscard]] std::string archs_text() const;
};

Table read_table(const JsonNode& root, OpList ops);

}  // namespace kjit
