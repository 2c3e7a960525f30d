// The module's one runtime, and how its statuses and messages reach Python. All of it needs the GIL.
#pragma once

#include <kernjit/kernjit.h>
#include <nanobind/nanobind.h>

#include <memory>

namespace kjit::python {

namespace nb = nanobind;

// Made from the environment on first use.
std::shared_ptr<kj_runtime> shared_runtime();

// Hands the messages logged so far to Python's logging, then raises unless the status is KJ_OK.
void finish(kj_status status);

// Calls function(runtime, args...) without the GIL, since it may compile.
template <class Function, class... Args>
void call_runtime(Function function, Args... args) {
  const std::shared_ptr<kj_runtime> runtime = shared_runtime();
  finish([&] {
    const nb::gil_scoped_release unlocked;
    return function(runtime.get(), args...);
  }());
}

void bind_runtime(nb::module_& module);

}  // namespace kjit::python
