// kernjit.Expression as an argument.
#pragma once

#include "expression/limits.h"
#include "scalars.h"

namespace kjit::python {

using ExpressionValues = std::array<double, kj::kMaxExpressionArguments>;
using ExpressionTensors = std::array<nb::object, kj::kMaxExpressionTensors>;

bool is_expression(nb::handle given);

// Null for None.
const kj_expression* read_expression(Label label, nb::handle given);

// Puts a mapping's values in the order of the expression's names. `expression` may be null, and `given` None.
void read_expression_values(Label label, const kj_expression* expression, nb::handle given,
                            ExpressionValues& values);
// Likewise. The rest stay invalid.
void read_expression_tensors(Label label, const kj_expression* expression, nb::handle given,
                             ExpressionTensors& tensors);

}  // namespace kjit::python
