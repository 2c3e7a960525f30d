#include "dispatch/field_json.h"

#include "core/error.h"

namespace kjit {

const Op& read_op(const JsonNode& node, OpList ops) { return *ops[node.one_of("an op", op_names(ops))]; }

int64_t read_value(const JsonNode& node, const Field& field) {
  const std::string text =
      field.type == Field::Type::integer ? std::to_string(node.integer(field.min, field.max)) : node.string();
  try {
    return field.parse(text);
  } catch (const Error& error) {
    node.refuse(error.what());
  }
}

}  // namespace kjit
