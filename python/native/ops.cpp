// Puts a built-in function in the module for each op of the C ABI.
#include "bindings.h"
#include "cpython.h"
#include "op_function.h"

namespace kjit::python {
namespace {

constexpr size_t kMaxFunctions = 32;

std::array<const OpFunction*, kMaxFunctions> op_functions;
std::array<PyMethodDef, kMaxFunctions + 1> op_methods;  // a null one ends them

// A function of a module has no state of its own, so each needs an entry point of its own.
template <size_t kIndex>
PyObject* call_op(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t positional,
                  PyObject* keywords) {
  return for_cpython([&] { return (*op_functions[kIndex])(arguments, positional, keywords); });
}

template <size_t... kIndices>
constexpr auto entry_points(std::index_sequence<kIndices...> /*indices*/) {
  return std::array{&call_op<kIndices>...};
}

}  // namespace

void bind_ops(nb::module_& module) {
  constexpr auto kEntryPoints = entry_points(std::make_index_sequence<kMaxFunctions>());
  size_t count = 0;
  nb::list described;
  const auto add = [&](std::string_view name, const OpEntry& entry, kj_options fixed) {
    // Never destroyed: a daemon thread may be in a call at exit.
    const OpFunction* function = op_functions.at(count) = new OpFunction(name, entry, fixed);
    op_methods[count] = {function->signature().name().c_str(),
                         reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kEntryPoints[count])),
                         METH_FASTCALL | METH_KEYWORDS, function->doc().c_str()};
    described.append(function->describe());
    ++count;
  };
  for (const OpEntry& entry : op_entries()) {
    add(entry.schema.name, entry, 0);
    for (const Argument& row : entry.schema.arguments) {
      if (row.passing == Passing::own_function) add(row.name, entry, row.bit);
    }
  }
  if (PyModule_AddFunctions(module.ptr(), op_methods.data()) != 0) throw nb::python_error();
  module.attr("schemas") = described;
}

}  // namespace kjit::python
