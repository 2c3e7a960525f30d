// What kernjit.torch asks before it skips PyTorch's dispatcher.
#include <algorithm>

#include "bindings.h"
#include "expression.h"
#include "prepared_weights.h"

namespace kjit::python {
namespace {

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
  const TensorType& type = type_of(value);
  if (type.plain == nullptr) {
    const nb::handle tensor = tensor_in(value);
    return tensor.is(value) ? is_expression(value) : is_plain_value(tensor, grad_enabled);
  }
  DLTensor view{.device = {kDLCPU, 0}};
  if (type.exchange->dltensor_from_py_object_no_sync(object, &view) != 0) {
    PyErr_Clear();
    return false;
  }
  return type.plain->accepts(value, view, false) && !(grad_enabled && type.plain->requires_grad(value));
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
}

}  // namespace kjit::python
