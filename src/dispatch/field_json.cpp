#include "dispatch/field_json.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace kjit {

const Op& read_op(const JsonNode& node, OpList ops) { return *ops[node.one_of("an op", op_names(ops))]; }

int64_t read_value(const JsonNode& node, const Field& field) {
  if (field.type == Field::Type::flag) return node.boolean() ? 1 : 0;
  const std::string text =
      field.type == Field::Type::integer ? std::to_string(node.integer(field.min, field.max)) : node.string();
  try {
    return field.parse(text);
  } catch (const Error& error) {
    node.refuse(error.what());
  }
}

Choice read_choice(const JsonNode& node, std::string_view op, std::span<const Variant> variants) {
  Choice choice{&variants[node.at("variant").one_of(format("a variant of {}", op), names_of(variants))]};
  if (const auto params = node.find("params")) {
    FieldNames names;
    names.add_settable(choice.variant->params);
    params->allow_keys(format("a parameter of {}", choice.variant->name), names.listed, names.unlisted);
    for (const Field& param : choice.variant->params) {
      if (const auto value = params->find(param.name, param.alias)) {
        choice.params[param.slot] = read_value(*value, param);
      }
    }
  }
  return choice;
}

Json value_json(const Field& field, int64_t value) {
  if (field.type == Field::Type::integer) return value;
  if (field.type == Field::Type::flag) return value != 0;
  return field.show(static_cast<double>(value));
}

Json choice_json(const Choice& choice) {
  Json params = Json::object();
  for (const Field& param : choice.variant->params) {
    if (choice.params[param.slot] != kUnset) params[std::string(param.name)] = choice.params[param.slot];
  }
  return {{"variant", choice.variant->name}, {"params", params}};
}

}  // namespace kjit
