// kernjit.PreparedWeights as an argument.
#pragma once

#include <variant>

#include "frame.h"

namespace kjit::python {

// The buffer of prepared weights, and any other object as it is.
nb::handle tensor_in(nb::handle given);

using WeightsDescriptor = std::variant<kj_conv2d_weights, kj_linear_weights>;

// Null if `given` is of another type. Otherwise its buffer joins the frame, and this is the descriptor that
// `row` takes, which `holder` keeps.
const void* read_prepared(Frame& frame, std::string_view op, const Argument& row, nb::handle given,
                          WeightsDescriptor& holder);

}  // namespace kjit::python
