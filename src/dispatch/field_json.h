// Ops and their fields as tables and workloads spell them.
#pragma once

#include "core/json.h"
#include "dispatch/op.h"

namespace kjit {

const Op& read_op(const JsonNode& node, OpList ops);

// One value of a field that is not derived.
int64_t read_value(const JsonNode& node, const Field& field);
// From "variant" and "params", with the parameters left out unset.
Choice read_choice(const JsonNode& node, std::string_view op, std::span<const Variant> variants);
Json value_json(const Field& field, int64_t value);

// "variant", and "params" with those that are set.
Json choice_json(const Choice& choice);

}  // namespace kjit
