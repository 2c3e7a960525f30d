// What kernjit.torch asks before it skips PyTorch's dispatcher.
#include <algorithm>

#include "bindings.h"
#include "expression.h"
#include "prepared_weights.h"

namespace kjit::python {
namespace {

// Of a torch tensor that is just its memory and needs no gradient.
std::optional<DLTensor> plain_view(nb::handle tensor, bool grad_enabled) {
  const TensorType& type = type_of(tensor);
  if (type.plain == nullptr) return std::nullopt;
  DLTensor view{.device = {kDLCPU, 0}};
  if (type.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (!type.plain->accepts(tensor, view, false) || (grad_enabled && type.plain->requires_grad(tensor)))
    return std::nullopt;
  return view;
}

bool is_plain_value(nb::handle value, bool grad_enabled) {
  PyObject* object = value.ptr();
  if (value.is_none() || PyBool_Check(object) || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
      PyUnicode_CheckExact(object)) {
    return true;
  }
  if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
    const std::span items(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
    return std::ranges::all_of(items, [](PyObject* item) { return PyLong_CheckExact(item); });
  }
  if (PyDict_CheckExact(object)) {
    for (const auto [name, item] : nb::borrow<nb::dict>(value)) {
      if (PyDict_CheckExact(item.ptr()) || !is_plain_value(item, grad_enabled)) return false;
    }
    return true;
  }
  if (type_of(value).plain != nullptr) return plain_view(value, grad_enabled).has_value();
  const nb::handle tensor = tensor_in(value);
  return tensor.is(value) ? is_expression(value) : is_plain_value(tensor, grad_enabled);
}

nb::object plain_rows(nb::handle x, int64_t cols, nb::handle weight, nb::handle bias, bool grad_enabled) {
  const ExitGuard guard;
  const std::optional<DLTensor> rows = plain_view(x, grad_enabled);
  if (!rows || rows->ndim == 0 || (cols != 0 && rows->shape[rows->ndim - 1] != cols)) return nb::none();
  for (const nb::handle parameter : {weight, bias}) {
    if (parameter.is_none()) continue;
    const std::optional<DLTensor> own = plain_view(parameter, grad_enabled);
    if (!own || own->ndim != 1 || own->shape[0] != cols || own->dtype.code != rows->dtype.code ||
        own->dtype.bits != rows->dtype.bits)
      return nb::none();
  }
  return rows->strides[rows->ndim - 1] == 1 ? nb::borrow(x) : x.attr("contiguous")();
}

bool are_in_place(const nb::dict& state, const nb::tuple& watched, nb::handle absent) {
  const ExitGuard guard;
  for (const nb::handle entry : watched) {
    const auto triple = nb::cast<nb::tuple>(entry);
    const nb::handle owner = triple[0];
    const nb::handle name = triple[1];
    const nb::object now = owner.is_none() ? state.get(name, absent) : nb::getattr(owner, name, absent);
    if (!now.is(triple[2])) return false;
  }
  return true;
}

}  // namespace

void bind_torch_queries(nb::module_& module) {
  module.def(
      "are_plain",
      [](const nb::dict& arguments, bool grad_enabled) {
        const ExitGuard guard;
        for (const auto [name, value] : arguments) {
          if (!is_plain_value(value, grad_enabled)) return false;
        }
        return true;
      },
      "arguments"_a, "grad_enabled"_a,
      "Whether each is a Python constant, or a torch tensor that is just its memory and needs no gradient.");
  module.def(
      "plain_rows", plain_rows, "x"_a, "cols"_a, "weight"_a.none(), "bias"_a.none(), "grad_enabled"_a,
      "x with a last stride of 1, if all are plain, of one dtype and `cols` wide. 0 is for any width.");
  module.def("are_in_place", are_in_place, "state"_a, "watched"_a, "absent"_a,
             "Whether each (owner, name, value) still holds by identity. With no owner, the name is a key of "
             "`state`.");
}

}  // namespace kjit::python
