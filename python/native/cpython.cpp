#include "cpython.h"

namespace kjit::python {

nb::object decoded(std::string_view text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

void set_python_error(const Error& error) {
  const char* type = error.status() == KJ_ERROR_INVALID     ? "InvalidArgument"
                     : error.status() == KJ_ERROR_NOT_READY ? "NotReady"
                                                            : "Error";
  // The package imports this module first, so it is there without an import that could fail.
  const nb::handle errors = PyImport_AddModule("kernjit._errors");
  PyErr_SetObject(nb::getattr(errors, type, PyExc_RuntimeError).ptr(), decoded(error.what()).ptr());
}

void set_python_error() {
  try {
    throw;
  } catch (const Error& error) {
    set_python_error(error);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const nb::builtin_exception& error) {
    const bool is_type_error = error.type() == nb::exception_type::type_error;
    PyErr_SetObject(is_type_error ? PyExc_TypeError : PyExc_RuntimeError, decoded(error.what()).ptr());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetObject(PyExc_RuntimeError, decoded(error.what()).ptr());
  }
}

}  // namespace kjit::python
