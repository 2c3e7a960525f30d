#include "workload/workload.h"

#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "dispatch/field_json.h"

namespace kjit {
namespace {

constexpr int64_t kWorkloadFormat = 1;

using Bounds = std::pair<int64_t, int64_t>;

Bounds read_bounds(const JsonNode& node, const Field& field) {
  if (field.stage != Field::Stage::size || !node.is_object()) {
    return {read_value(node, field), read_value(node, field)};
  }
  node.allow_keys("a bound", {"min", "max"});
  Bounds bounds{field.min, field.max};
  if (const auto min = node.find("min")) bounds.first = read_value(*min, field);
  if (const auto max = node.find("max")) bounds.second = read_value(*max, field);
  if (bounds.first > bounds.second) {
    node.refuse(format("min {} is above max {}", bounds.first, bounds.second));
  }
  return bounds;
}

std::vector<Bounds> read_alternatives(const JsonNode& problem, const Field& field) {
  const std::optional<JsonNode> given = problem.find(field.name, field.alias);
  if (!given && !field.required) return {{kUnset, kUnset}};
  if (!given && field.stage == Field::Stage::size) return {{field.min, field.max}};
  if (!given) problem.refuse(format("{} is missing", quote(field.label())));
  std::vector<Bounds> alternatives;
  for (const JsonNode& value : given->one_or_more()) {
    alternatives.push_back(read_bounds(value, field));
  }
  return alternatives;
}

// A list in any field stands for one problem with each of its values.
void read_problems(const JsonNode& node, const Op& op, Workload& workload) {
  FieldNames keys{{"op", "note"}};
  keys.add_settable(op.fields());
  node.allow_keys(format("a field of {}", op.name()), keys.listed, keys.unlisted);

  Workload ranges{{blank_problem(op), blank_problem(op)}};
  for (const Field& field : op.fields()) {
    if (field.stage == Field::Stage::derived) continue;
    const std::vector<Bounds> alternatives = read_alternatives(node, field);
    if (workload.size() + ranges.size() * alternatives.size() > kMaxProblems) {
      node.refuse(format("this takes the workload past the limit of {} problems", kMaxProblems));
    }
    Workload product;
    for (ProblemRange range : ranges) {
      for (const auto& [min, max] : alternatives) {
        field.set(range.smallest, min);
        field.set(range.largest, max);
        product.push_back(range);
      }
    }
    ranges = std::move(product);
  }
  try {
    for (const ProblemRange& stated : ranges) {
      for (const ProblemRange& range : op.cover(stated)) workload.push_back(range);
      if (workload.size() > kMaxProblems) {
        refuse("this takes the workload past the limit of {} problems", kMaxProblems);
      }
    }
  } catch (const Error& error) {
    node.refuse(error.what());
  }
}

}  // namespace

Workload read_workload(const JsonNode& root, OpList ops) {
  root.require_format(kWorkloadFormat);
  root.allow_keys("a key of a workload", {"format", "problems", "note"});
  Workload workload;
  for (const JsonNode& problem : root.at("problems").elements()) {
    for (const JsonNode& op : problem.at("op").one_or_more()) {
      read_problems(problem, read_op(op, ops), workload);
    }
  }
  return workload;
}

Workload read_workloads(const std::vector<std::string>& paths, OpList ops) {
  Workload all;
  for (const std::string& path : paths) {
    const Workload one = read_workload(JsonNode::read(path), ops);
    all.insert(all.end(), one.begin(), one.end());
  }
  return all;
}

Workload merge_ranges(const Workload& workload) {
  Workload merged;
  std::map<std::pair<const Op*, decltype(Problem::compiled)>, size_t> positions;
  for (const ProblemRange& range : workload) {
    const auto [found, added] =
        positions.try_emplace({range.smallest.op, range.smallest.compiled}, merged.size());
    if (added) merged.push_back(range);
    merged[found->second].widen(range);
  }
  return merged;
}

Json problem_json(const ProblemRange& range) {
  Json json{{"op", range.smallest.op->name()}};
  for (const Field& field : range.smallest.op->fields()) {
    if (field.stage == Field::Stage::derived) continue;
    Json& value = json[std::string(field.name)];
    if (field.stage == Field::Stage::compiled) {
      value = value_json(field, field.get(range.smallest));
    } else {
      value = {{"min", field.get(range.smallest)}, {"max", field.get(range.largest)}};
    }
  }
  return json;
}

std::string workload_text(const Workload& workload) {
  return format(
      "{{\"format\": {}, \"problems\": [\n  {}\n]}}\n", kWorkloadFormat,
      join(workload, ",\n  ", [](const ProblemRange& range) { return problem_json(range).dump(); }));
}

}  // namespace kjit
