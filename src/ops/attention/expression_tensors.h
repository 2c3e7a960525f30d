// The tensors that attention's expressions index.
#pragma once

#include "attention/args.h"
#include "dispatch/checked_call.h"

namespace kjit::attention {

// Every call. Refuses inputs that are not as the expression declares them, and gives the field's value.
int32_t bind_expression(const CheckedCall& checked, kj::attention::ExpressionInputs& inputs);

}  // namespace kjit::attention
