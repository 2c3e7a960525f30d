#include "ops/expression/epilogue.h"

#include "ops/common/checks.h"
#include "ops/common/fields.h"

namespace kjit {
namespace {

using kj::epilogue::kRowAxes;

void require_broadcast(const TensorDeclaration& declared, const kj_tensor& tensor, const kj_tensor& out) {
  bool fits = tensor.rank <= out.rank;
  for (int axis = 0; fits && axis < tensor.rank; ++axis)
    fits = tensor.shape[axis] == 1 || tensor.shape[axis] == out.shape[axis + out.rank - tensor.rank];
  if (fits) return;
  refuse("epilogue_tensors: {} has shape {}, which does not broadcast to the output's {}",
         quote(declared.name), format_extents(shape_of(tensor)), format_extents(shape_of(out)));
}

int64_t broadcast_stride(const kj_tensor& tensor, const kj_tensor& out, int out_axis) {
  const int axis = out_axis - out.rank + tensor.rank;
  return axis < 0 || tensor.shape[axis] == 1 ? 0 : tensor.strides[axis];
}

// Neighbouring outer axes become one wherever every tensor allows it.
void merge_row_axes(std::span<const kj_tensor* const> tensors, const kj_tensor& out,
                    kj::epilogue::UserInputs& inputs) {
  int last = -1;
  int64_t extent = 1;
  for (int axis = out.rank - 2; axis >= 0; --axis) {
    if (out.shape[axis] == 1) continue;
    bool merges = last >= 0;
    for (size_t i = 0; merges && i < tensors.size(); ++i) {
      merges = broadcast_stride(*tensors[i], out, axis) ==
               static_cast<__int128_t>(inputs.tensors[i].row_strides[last]) * extent;
    }
    if (!merges) {
      if (last + 1 == kRowAxes) {
        refuse(
            "epilogue_tensors: against the output's {}, their strides leave more than {} outer axes that do "
            "not merge",
            format_extents(shape_of(out)), kRowAxes);
      }
      if (last >= 0) inputs.extents[last] = divisor_of(std::exchange(extent, 1));
      ++last;
      for (size_t i = 0; i < tensors.size(); ++i)
        inputs.tensors[i].row_strides[last] = broadcast_stride(*tensors[i], out, axis);
    }
    extent *= out.shape[axis];
  }
}

bool has_packed_pairs(const kj::epilogue::UserTensor& tensor, int64_t element_size) {
  return tensor.column_stride == 1 && reinterpret_cast<uintptr_t>(tensor.data) % (2 * element_size) == 0 &&
         std::ranges::all_of(tensor.row_strides, [](int64_t stride) { return stride % 2 == 0; });
}

}  // namespace

int32_t bind_epilogue(const Call& call, const ExpressionSlots& slots, const kj_tensor& out, OutputAxes axes,
                      kj::epilogue::UserInputs& inputs) {
  inputs = {.extents = {kEndlessAxis, kEndlessAxis}, .has_packed_pairs = true};
  const kj_expression* expression = slots.expression_in(call);
  if (expression != nullptr) require_kind(*expression, /*epilogue=*/true);
  check_expression_inputs(call, slots, inputs.arguments);
  if (expression == nullptr) return 0;

  const auto tensors = std::span(call.tensors).subspan(slots.first_tensor, expression->tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    require_broadcast(expression->tensors[i], *tensors[i], out);
    const auto along = [&](int axis) { return broadcast_stride(*tensors[i], out, axis); };
    inputs.tensors[i] =
        axes == OutputAxes::images
            ? kj::epilogue::UserTensor{tensors[i]->data, {along(3), along(2), along(0)}, along(1)}
            : kj::epilogue::UserTensor{tensors[i]->data, {}, along(out.rank - 1)};
  }
  if (axes == OutputAxes::rows && element_count(out) != 0) merge_row_axes(tensors, out, inputs);
  for (size_t i = 0; i < tensors.size(); ++i)
    inputs.has_packed_pairs &= has_packed_pairs(inputs.tensors[i], dtype_size(tensors[i]->dtype));
  return expression->id;
}

void add_epilogue(int32_t id, KernelSpec& spec) {
  spec.config.push_back({"kUserEpilogue", id != 0});
  if (id != 0) spec.user_code = find_epilogue(id).code;
}

}  // namespace kjit
