#include "dispatch/problem.h"

#include <bit>

#include "core/dtype.h"
#include "core/error.h"
#include "dispatch/op.h"

namespace kjit {
namespace {

std::string spell(const ProblemRange& range, bool with_aliases) {
  const Problem plain = plain_problem(range.smallest);
  std::string text(plain.op->name());
  for (const Field& field : plain.op->fields()) {
    if (field.stage == Field::Stage::derived ||
        (!field.required && field.get(plain) == field.get(range.smallest))) {
      continue;
    }
    text +=
        format(" {}={}", with_aliases ? field.label() : field.name, field.show(field.value(range.smallest)));
    if (field.get(range.largest) != field.get(range.smallest)) {
      text += format("..{}", field.get(range.largest));
    }
  }
  return text;
}

}  // namespace

void ProblemRange::widen(const ProblemRange& other) {
  for (size_t i = 0; i < smallest.sizes.size(); ++i) {
    smallest.sizes[i] = std::min(smallest.sizes[i], other.smallest.sizes[i]);
    largest.sizes[i] = std::max(largest.sizes[i], other.largest.sizes[i]);
  }
}

int64_t Field::parse(std::string_view text) const {
  if (type == Type::dtype) {
    const std::optional<kj_dtype> dtype = parse_dtype(text);
    if (dtype && dtypes.has(*dtype)) return *dtype;
    Words allowed;
    for (const kj_dtype other : dtypes.members()) allowed.push_back(dtype_name(other));
    refuse("{}", not_one_of(text, "a dtype it takes", allowed));
  }
  if (type == Type::flag) {
    return text == "1"   ? 1
           : text == "0" ? 0
                         : static_cast<int64_t>(position_of(text, "a switch's value", {"false", "true"}));
  }
  if (type == Type::word) {
    return static_cast<int64_t>(position_of(text, "a value it takes", {words.begin(), words.end()}));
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
  if (given % step != 0) refuse("{} is not a multiple of {}", given, step);
}

std::string Field::show(double given) const {
  if (type == Type::dtype) return std::string(dtype_name(static_cast<kj_dtype>(given)));
  if (type == Type::flag) return given != 0 ? "true" : "false";
  if (type == Type::word) return std::string(words[static_cast<size_t>(given)]);
  return stage == Stage::derived ? format("{:.12g}", given) : format("{:.0f}", given);
}

void FieldNames::add(const Field& field) {
  listed.push_back(field.label());
  if (!field.alias.empty()) unlisted.push_back(field.name);
}

void FieldNames::add_settable(std::span<const Field> fields) {
  for (const Field& field : fields) {
    if (field.stage != Field::Stage::derived) add(field);
  }
}

Problem blank_problem(const Op& op) {
  Problem problem{&op};
  for (const Field& field : op.fields()) {
    if (field.stage != Field::Stage::derived) field.set(problem, kUnset);
  }
  return problem;
}

Problem plain_problem(const Problem& problem) {
  Problem plain = blank_problem(*problem.op);
  for (const Field& field : problem.op->fields()) {
    if (field.required) field.set(plain, field.get(problem));
  }
  problem.op->complete(plain);
  return plain;
}

std::string describe(const ProblemRange& range) { return spell(range, /*with_aliases=*/true); }

std::string key_of(const Problem& problem) { return spell({problem, problem}, /*with_aliases=*/false); }

}  // namespace kjit
