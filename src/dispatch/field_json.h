// Ops and their fields as tables and workloads spell them.
#pragma once

#include "core/json.h"
#include "dispatch/op.h"

namespace kjit {

const Op& read_op(const JsonNode& node, OpList ops);

// One value of a field that is not derived.
int64_t read_value(const JsonNode& node, const Field& field);

}  // namespace kjit
