// For functions that CPython calls with no nanobind in between: C++ exceptions must become Python's.
#pragma once

#include <nanobind/nanobind.h>

#include "core/error.h"

namespace kjit::python {

namespace nb = nanobind;

// Text that may have come from a compiler or a file name, and so need not be UTF-8.
nb::object decoded(std::string_view text);

// Sets kernjit.Error, or the subclass for its status.
void set_python_error(const Error& error);

// Inside a catch block for a std::exception.
void set_python_error();

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void raise_type_error(fmt::format_string<Args...> pattern,
                                                             Args&&... args) {
  throw nb::type_error(format_packed(pattern, fmt::make_format_args(args...)).c_str());
}

// Gives CPython the result of `body`, or null with the error set.
template <class Body>
PyObject* for_cpython(Body body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    set_python_error();
    return nullptr;
  }
}

// A read-only attribute of a bound class. torch.compile reads these, and stops at nanobind's properties.
template <class Class, auto kRead>
constexpr PyGetSetDef attribute(const char* name, const char* doc) {
  const getter get = [](PyObject* self, void* /*closure*/) {
    return for_cpython([&] { return nb::cast(kRead(nb::cast<const Class&>(nb::handle(self)))); });
  };
  return {name, get, nullptr, doc, nullptr};
}

}  // namespace kjit::python
