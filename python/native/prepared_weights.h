// kernjit.PreparedWeights as an argument.
#pragma once

#include "frame.h"

namespace kjit::python {

// The buffer of prepared weights, and any other object as it is.
nb::handle tensor_in(nb::handle given);

// False if `given` is of another type. Otherwise its buffer joins the frame, and `weights` describes it.
bool read_prepared(Frame& frame, nb::handle given, kj_conv2d_weights& weights);

}  // namespace kjit::python
