// The module's one runtime, and how its statuses and messages reach Python. All of it needs the GIL.
#pragma once

#include <kernjit/kernjit.h>

#include <memory>

#include "gil.h"

namespace kjit::python {

// For all later calls.
void start_runtime(kj_settings settings);

// Made from the environment on first use.
std::shared_ptr<kj_runtime> shared_runtime();

// This thread's calls go to `runtime`, or with null to the shared one. Gives what they went to before.
std::shared_ptr<kj_runtime>* replace_for_thread(std::shared_ptr<kj_runtime>* runtime);

// Hands the messages logged so far to Python's logging, then raises unless the status is KJ_OK.
void finish(kj_status status);

// Calls function(runtime, args...) without the GIL, since it may compile.
template <class Function, class... Args>
void call_runtime(Function function, Args... args) {
  const ExitGuard guard;
  std::shared_ptr<kj_runtime> runtime = shared_runtime();
  finish([&] {
    const WithoutGil unlocked;
    // Dropped before the GIL is taken again, which at exit never happens.
    const std::shared_ptr<kj_runtime> held = std::move(runtime);
    return function(held.get(), args...);
  }());
}

void bind_runtime(nb::module_& module);

}  // namespace kjit::python
