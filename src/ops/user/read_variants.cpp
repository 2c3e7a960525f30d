#include <algorithm>

#include "dispatch/field_json.h"
#include "ops/user/description_reader.h"

namespace kjit::user {
namespace {

constexpr size_t kMaxChoices = 1024;  // of one variant, all of which a tuner compiles

}  // namespace

void DescriptionReader::read_variant(const JsonNode& node) {
  node.allow_keys("a key of a variant", {"name", "function", "params", "threads", "blocks", "shared_bytes",
                                         "cluster", "requires", "note"});
  const std::string_view name = new_name(node, variant_names_);
  Words taken = taken_;
  Words variables = variables_;
  std::vector<Field> params;
  std::vector<std::vector<int64_t>> values;
  size_t choices = 1;
  for (const JsonNode& param : list_at(node, "params", 0, kMostParams)) {
    param.allow_keys("a key of a parameter", {"name", "values", "note"});
    std::vector<int64_t>& own = values.emplace_back();
    for (const JsonNode& value : param.at("values").one_or_more()) own.push_back(value.integer(0, INT32_MAX));
    choices *= own.size();
    if (choices > kMaxChoices)
      param.refuse(format("this takes the variant past the limit of {} choices", kMaxChoices));
    params.push_back({.name = new_name(param, taken),
                      .slot = static_cast<int>(params.size()),
                      .min = std::ranges::min(own),
                      .max = std::ranges::max(own)});
    variables[kFirstParam + params.back().slot] = params.back().name;
  }
  // A kernel serves every size, so only its grid may depend on one.
  Words compiled = variables;
  std::fill(compiled.begin() + kFirstSize, compiled.begin() + kFirstParam, "");
  std::vector<Formula> blocks;
  if (node.at("blocks").is_array() && node.at("blocks").elements().empty())
    node.at("blocks").refuse("it needs a formula for each axis of the grid, and has none");
  for (const JsonNode& axis : node.at("blocks").one_or_more()) blocks.emplace_back(axis, variables);
  if (blocks.size() > 3) node.at("blocks").refuse(format("a grid has up to 3 axes, not {}", blocks.size()));
  own_.user_variants.push_back(
      {name, node.find("function") ? identifier(node.at("function")) : name, params, values,
       Formula(node.at("threads"), compiled), blocks, formula_at(node, "requires", compiled),
       formula_at(node, "shared_bytes", compiled), formula_at(node, "cluster", compiled)});
}

// A variant's name, or that with parameters as in a rule.
std::optional<Choice> DescriptionReader::choice_at(std::string_view key) const {
  const std::optional<JsonNode> node = root_.find(key);
  if (!node) return std::nullopt;
  if (node->is_string()) return Choice{&own_.variants[node->one_of("a variant", names_of(own_.variants))]};
  node->allow_keys("a key of a choice", {"variant", "params"});
  const Choice choice = read_choice(*node, own_.name, own_.variants);
  const UserVariant& variant = own_.variant_of(choice);
  for (const Field& param : variant.params) {
    const std::vector<int64_t>& values = variant.values[param.slot];
    if (choice.params[param.slot] == kUnset ||
        std::ranges::find(values, choice.params[param.slot]) != values.end())
      continue;
    node->at("params").at(param.name).refuse(format("it is not one of {}", join(values)));
  }
  return choice;
}

}  // namespace kjit::user
