// Keeps exit from tearing down a compiler, a driver or a static runtime under another thread's call.
#pragma once

#include <atomic>
#include <cstdint>

namespace kjit {

// Around every call of a runtime, and every job of its worker. Exit waits for the scopes that are open, and
// holds up those that open later. It takes no lock, and closes with a plain store: after a launch, an atomic
// exchange would wait for the driver's writes to the GPU. Scopes may nest.
class CallScope {
 public:
  // What a scope does that opens during exit. The worker goes on, to find that it must stop.
  enum class Late : uint8_t { waits, goes_on };

  explicit CallScope(Late late = Late::waits);
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() { seat_->store(0, std::memory_order_release); }

 private:
  std::atomic<uintptr_t>* seat_;
};

// Exit handlers run newest first. Call this after a compiler or a driver may have registered some.
void precede_exit_handlers();

// Makes an exit from this thread, if it is the main one, wait before any handler runs.
void watch_this_threads_exit();

// Whether another thread is running the exit handlers by now, so that a compiler's globals may be gone.
bool exit_has_overtaken_us();

bool is_exiting();

}  // namespace kjit
