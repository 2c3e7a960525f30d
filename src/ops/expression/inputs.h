// What a call gives for the names that its expression declares.
#pragma once

#include "dispatch/checked_call.h"
#include "ops/expression/expression.h"

namespace kjit {

// Where an op's Call holds an expression and its inputs.
struct ExpressionSlots {
  std::string_view name;  // of the argument, which those of the other two start with
  size_t handle;
  size_t arguments;
  size_t first_tensor;

  // Null if the call has none.
  [[nodiscard]] const kj_expression* expression_in(const Call& call) const {
    return static_cast<const kj_expression*>(call.scalars[handle].pointer);
  }
  [[nodiscard]] std::span<const double> arguments_in(const Call& call) const;
  [[nodiscard]] std::span<const TensorDeclaration> declared_in(const Call& call) const;
  [[nodiscard]] uint32_t tensor_bits() const {
    return ((1U << KJ_MAX_EXPRESSION_TENSORS) - 1) << first_tensor;
  }
};

// Every call. Refuses an argument that is no f32, and a tensor that is missing, left over, or not as
// declared.
void check_expression_inputs(const Call& call, const ExpressionSlots& slots, float* arguments);

}  // namespace kjit
