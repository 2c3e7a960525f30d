#include "ops/attention/expression_tensors.h"

#include "core/error.h"
#include "ops/attention/schema.h"

namespace kjit::attention {
namespace {

// Kernels count its indices and offsets in ints.
constexpr int64_t kMaxReach = int64_t{1} << 30;

kj::attention::ExpressionTensor checked_view(const TensorDeclaration& declared, const kj_tensor& tensor) {
  kj::attention::ExpressionTensor view{tensor.data, {}, {}};
  int64_t reach = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int64_t extent = tensor.shape[axis];
    const int64_t stride = extent > 1 ? tensor.strides[axis] : 0;
    reach += std::min(std::abs(stride), kMaxReach) * std::min(extent - 1, kMaxReach);
    if (extent > kMaxReach || reach >= kMaxReach) {
      refuse("expression_tensors: with shape {} and strides {}, {} spans more than 2^30 elements",
             format_extents(shape_of(tensor)), format_extents(strides_of(tensor)), quote(declared.name));
    }
    view.extents[axis] = static_cast<int>(extent);
    view.strides[axis] = static_cast<int>(stride);
  }
  return view;
}

}  // namespace

int32_t bind_expression(const CheckedCall& checked, kj::attention::ExpressionInputs& inputs) {
  const kj_expression* expression = kExpressionSlots.expression_in(checked.call);
  if (expression != nullptr) require_kind(*expression, /*epilogue=*/false);
  check_expression_inputs(checked.call, kExpressionSlots, inputs.arguments);
  if (expression == nullptr) return 0;

  const std::span<const TensorDeclaration> declared = expression->tensors;
  for (size_t i = 0; i < declared.size(); ++i) {
    const kj_tensor& tensor = *checked.call.tensors[kExpressionTensors + i];
    if (!checked.facts[kExpressionTensors + i].empty) {
      inputs.tensors[i] = checked_view(declared[i], tensor);
    } else if (!checked.facts[kOut].empty) {
      refuse("expression_tensors: {} has shape {}, so there is no element to clamp an index to",
             quote(declared[i].name), format_extents(shape_of(tensor)));
    }
  }
  return expression->id;
}

}  // namespace kjit::attention
