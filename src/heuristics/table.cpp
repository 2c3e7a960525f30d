#include "heuristics/table.h"

#include <algorithm>

#include "core/error.h"
#include "dispatch/field_json.h"

namespace kjit {
namespace {

constexpr int64_t kTableFormat = 1;
// Each new problem walks every rule once. The shipped tables have a few dozen.
constexpr size_t kMaxRules = 10'000;

Condition read_condition(const JsonNode& node, const Field& field) {
  Condition condition{&field};
  if (field.type == Field::Type::integer && node.is_object()) {
    node.allow_keys("a bound", {"min", "max"});
    if (const auto min = node.find("min")) condition.min = min->number();
    if (const auto max = node.find("max")) condition.max = max->number();
    if (condition.min > condition.max) {
      node.refuse(format("min {} is above max {}", condition.min, condition.max));
    }
    return condition;
  }
  for (const JsonNode& value : node.one_or_more()) {
    condition.values.push_back(field.stage == Field::Stage::derived
                                   ? value.number()
                                   : static_cast<double>(read_value(value, field)));
  }
  return condition;
}

Rule read_rule(const JsonNode& node, const Op& op) {
  Rule rule{&op, {}, read_choice(node, op.name(), op.variants()), node.location()};
  if (const auto when = node.find("when")) {
    FieldNames names;
    for (const Field& field : op.fields()) names.add(field);
    when->allow_keys(format("a fact of {}", op.name()), names.listed, names.unlisted);
    for (const Field& field : op.fields()) {
      if (const auto test = when->find(field.name, field.alias)) {
        rule.when.push_back(read_condition(*test, field));
      }
    }
  }
  return rule;
}

// Words in lower case, each between spaces, so that "H100" is in "NVIDIA H100-PCIe" but not in "GH100".
std::string gpu_words(std::string_view name) {
  return format(" {} ", join(split(lowercase(name), " -_"), " "));
}

void read_table_target(const JsonNode& node, Table& table) {
  node.allow_keys("a key of a target", {"arch", "gpu"}, {"card"});
  const std::vector<JsonNode> archs = node.at("arch").one_or_more();
  for (const JsonNode& arch : archs) {
    const std::string& name = arch.string();
    if (name == "any" && archs.size() == 1) break;
    try {
      table.archs.push_back(parse_target(name).arch);
    } catch (const Error& error) {
      arch.refuse(format("{}{}", error.what(), archs.size() == 1 ? ", or \"any\"" : ""));
    }
  }
  if (const auto gpu = node.find("card", "gpu")) {
    table.gpu = gpu->string();
    if (split(table.gpu, " -_").empty()) {
      gpu->refuse("expected words from the GPU's name, such as \"H100\"");
    }
  }
}

}  // namespace

bool Condition::holds_for_some(double low, double high) const {
  if (values.empty()) return min <= high && low <= max;
  return std::any_of(values.begin(), values.end(),
                     [&](double value) { return low <= value && value <= high; });
}

std::string describe_mismatch(const Condition& condition, double value) {
  const Field& field = *condition.field;
  const std::string wanted = !condition.values.empty() ? join(condition.values, " or ",
                                                              [&](double other) { return field.show(other); })
                             : value < condition.min   ? format("at least {}", condition.min)
                                                       : format("at most {}", condition.max);
  return format("{} is {}, not {}", field.label(), field.show(value), wanted);
}

bool Table::applies_to(const Target& target) const {
  return (archs.empty() || std::ranges::find(archs, target.arch) != archs.end()) &&
         (gpu.empty() || gpu_words(target.gpu).find(gpu_words(gpu)) != std::string::npos);
}

std::string Table::archs_text() const { return archs.empty() ? "any arch" : join(archs); }

Table read_table(const JsonNode& root, OpList ops) {
  root.require_format(kTableFormat);
  root.allow_keys("a key of a tuning table", {"format", "target", "rules", "measured", "note"});
  Table table{root.location(), root.document_digest(), {}, {}, {}};
  if (const auto target = root.find("target")) read_table_target(*target, table);

  const std::vector<JsonNode> rules = root.at("rules").elements();
  if (rules.size() > kMaxRules) root.at("rules").refuse(format("more than the limit of {} rules", kMaxRules));
  for (const JsonNode& rule : rules) {
    rule.allow_keys("a key of a rule", {"op", "when", "variant", "params", "note"});
    for (const JsonNode& op : rule.at("op").one_or_more()) {
      table.rules.push_back(read_rule(rule, read_op(op, ops)));
    }
  }
  return table;
}

}  // namespace kjit
