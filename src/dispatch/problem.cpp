#include "dispatch/problem.h"

#include <bit>

#include "core/dtype.h"
#include "core/error.h"
#include "dispatch/op.h"

namespace kjit {

void ProblemRange::widen(const ProblemRange& other) {
  for (size_t i = 0; i < smallest.sizes.size(); ++i) {
    smallest.sizes[i] = std::min(smallest.sizes[i], other.smallest.sizes[i]);
    largest.sizes[i] = std::max(largest.sizes[i], other.largest.sizes[i]);
  }
}

int64_t Field::parse(std::string_view text) const {
  if (type == Type::dtype) {
    const std::optional<kj_dtype> dtype = parse_dtype(text);
    if (dtype && *dtype >= min && *dtype <= max) return *dtype;
    Words allowed;
    for (auto other = static_cast<kj_dtype>(min); other <= max; ++other) allowed.push_back(dtype_name(other));
    refuse("{}", not_one_of(text, "a dtype it takes", allowed));
  }
  const std::optional<int64_t> number = parse_integer(text);
  if (!number) refuse("{} is not a whole number from {} to {}", quote(text), min, max);
  check(*number);
  return *number;
}

void Field::check(int64_t given) const {
  if (given < min || given > max || (power_of_two && !std::has_single_bit(static_cast<uint64_t>(given)))) {
    refuse("{} is not a {} from {} to {}", given, power_of_two ? "power of two" : "whole number", min, max);
  }
}

std::string Field::show(double given) const {
  if (type == Type::dtype) return std::string(dtype_name(static_cast<kj_dtype>(given)));
  return stage == Stage::derived ? format("{:.12g}", given) : format("{:.0f}", given);
}

Problem blank_problem(const Op& op) {
  Problem problem{&op};
  for (const Field& field : op.fields()) {
    if (field.stage != Field::Stage::derived) field.set(problem, kUnset);
  }
  return problem;
}

std::string describe(const ProblemRange& range) {
  std::string text(range.smallest.op->name());
  for (const Field& field : range.smallest.op->fields()) {
    if (field.stage == Field::Stage::derived) continue;
    text += format(" {}={}", field.name, field.show(field.value(range.smallest)));
    if (field.get(range.largest) != field.get(range.smallest))
      text += format("..{}", field.get(range.largest));
  }
  return text;
}

}  // namespace kjit
