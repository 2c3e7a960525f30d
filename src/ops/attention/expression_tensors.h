// The tensors that an expression reads: their declarations, and what a call gives for them.
#pragma once

#include <string>

#include "attention/args.h"
#include "dispatch/checked_call.h"

namespace kjit::attention {

// Written as "i32 doc[][]", with a pair of brackets for each axis.
struct TensorDeclaration {
  std::string name;
  kj_dtype dtype;
  int rank;

  static TensorDeclaration parse(std::string_view text);
  // The same for every spelling of it, since an expression's id follows from this.
  [[nodiscard]] std::string text() const;
  // Its type in templates/attention/expression_tensor.h.
  [[nodiscard]] std::string device_type() const;
};

// Every call. Refuses a tensor that is missing, left over, or not as declared.
void check_expression_tensors(const CheckedCall& checked, std::span<const TensorDeclaration> declared,
                              kj::attention::ExpressionInputs& inputs);

}  // namespace kjit::attention
