// Calls that daemon threads are still in when the interpreter exits.
//
// CPython ends a thread that asks for the GIL after that with pthread_exit, whose unwinding aborts the
// process at the first noexcept frame: ours, nanobind's or PyTorch's. So the exit waits until no call can ask
// for the GIL, and a thread that would ask later sleeps until the process ends.
#pragma once

#include <nanobind/nanobind.h>

namespace kjit::python {

namespace nb = nanobind;

// Around native code that calls into Python, which may hand the GIL over at any point. Needs the GIL, and
// nests.
class ExitGuard {
 public:
  ExitGuard();
  ~ExitGuard();
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
};

// Releases the GIL. The exit does not wait for what runs meanwhile, which may be a long compile.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

// `last` runs after every atexit function, once other threads can start no call.
void stop_calls_at_exit(void (*last)());

}  // namespace kjit::python
