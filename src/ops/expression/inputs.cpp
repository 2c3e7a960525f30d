#include "ops/expression/inputs.h"

#include "ops/common/checks.h"

namespace kjit {

std::span<const double> ExpressionSlots::arguments_in(const Call& call) const {
  const kj_expression* expression = expression_in(call);
  if (expression == nullptr || expression->argument_names.empty()) return {};
  const auto* values = static_cast<const double*>(call.scalars[arguments].pointer);
  if (values == nullptr) refuse("{}_arguments is null", name);
  return {values, expression->argument_names.size()};
}

std::span<const TensorDeclaration> ExpressionSlots::declared_in(const Call& call) const {
  if (const kj_expression* expression = expression_in(call)) return expression->tensors;
  return {};
}

void check_expression_inputs(const Call& call, const ExpressionSlots& slots, float* arguments) {
  for (const double value : slots.arguments_in(call)) {
    if (!std::isinf(value) && !(std::abs(value) <= FLT_MAX))
      refuse("{}_arguments: {} is not a finite f32 value", slots.name, value);
    *arguments++ = static_cast<float>(value);
  }
  const std::span<const TensorDeclaration> declared = slots.declared_in(call);
  const auto* given = &call.tensors[slots.first_tensor];
  for (size_t i = declared.size(); i < KJ_MAX_EXPRESSION_TENSORS; ++i) {
    if (given[i] != nullptr)
      refuse("{0}_tensors: entry {1} is set, and the {0} declares {2}", slots.name, i, declared.size());
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    if (given[i] == nullptr)
      refuse("{}_tensors: entry {}, {}, is null", slots.name, i, quote(declared[i].name));
    const kj_tensor& tensor = *given[i];
    if (tensor.dtype != declared[i].dtype || (declared[i].rank != 0 && tensor.rank != declared[i].rank)) {
      refuse("{0}_tensors: {1} has dtype {2} and shape {3}, and the {0} declares {4}", slots.name,
             quote(declared[i].name), dtype_name(tensor.dtype), format_extents(shape_of(tensor)),
             quote(declared[i].text()));
    }
  }
}

}  // namespace kjit
