#include "gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace kjit::python {
namespace {

using namespace std::chrono_literals;

// A thread adds to `open_guards` before it reads `stopped`, and the exit does the reverse, so one sees the
// other.
std::atomic<int> open_guards{0};  // but for those of threads in a WithoutGil
std::atomic<bool> stopped{false};
thread_local int own_guards = 0;
thread_local bool is_exiting_thread = false;

bool must_sleep() { return stopped && !is_exiting_thread; }

[[noreturn]] void sleep_forever() {
  while (true) pause();
}

void stop_calls() {
  stopped = true;
  // Bounded, because a call may be in a logging handler that never returns.
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  const WithoutGil unlocked;
  while (open_guards > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

}  // namespace

ExitGuard::ExitGuard() {
  if (own_guards == 0 && must_sleep()) {
    PyEval_SaveThread();
    sleep_forever();
  }
  ++own_guards;
  ++open_guards;
}

ExitGuard::~ExitGuard() {
  --own_guards;
  --open_guards;
}

WithoutGil::WithoutGil() : state_(PyEval_SaveThread()) { open_guards -= own_guards; }

WithoutGil::~WithoutGil() {
  open_guards += own_guards;
  if (must_sleep()) {
    open_guards -= own_guards;
    sleep_forever();
  }
  PyEval_RestoreThread(state_);
}

void stop_calls_at_exit(void (*last)()) {
  pthread_atfork(nullptr, nullptr, [] { open_guards = own_guards; });
  // An atexit function may still join a thread that makes calls. atexit drops the functions' arguments only
  // after it has run them all, so an argument's destructor comes last. It also runs if they are cleared
  // without an exit.
  const nb::capsule token(reinterpret_cast<void*>(last), [](void* function) noexcept {
    if (!is_exiting_thread) return;
    stop_calls();
    reinterpret_cast<void (*)()>(function)();
  });
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([](nb::handle) { is_exiting_thread = true; }), token);
}

}  // namespace kjit::python
