#include "runtime/call_scope.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace kjit {
namespace {

using ExitClock = std::chrono::steady_clock;

// Longer than any compile. A load or a launch behind a kernel that hangs must not keep the process alive.
constexpr std::chrono::seconds kExitWaits{60};
// The process is normally gone by then. If not, an exit handler may be joining the thread that is held up.
constexpr std::chrono::seconds kLateCallWaits{2};
constexpr std::chrono::milliseconds kExitPollInterval{1};

// Each open scope has a seat, which holds its thread. With a cache line each, threads do not slow one
// another.
struct alignas(64) Seat {
  std::atomic<uintptr_t> thread{0};
};
constexpr int kSeatBits = 10;
std::array<Seat, size_t{1} << kSeatBits> seats;

std::atomic<uintptr_t> exiting_thread{0};
std::atomic<ExitClock::time_point> handlers_began{ExitClock::time_point::max()};

uintptr_t own_thread() { return pthread_self(); }

[[gnu::always_inline]] inline std::atomic<uintptr_t>& take_seat() {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uintptr_t own = own_thread();
  for (size_t i = own * kGoldenRatio >> (64 - kSeatBits);; i = (i + 1) % seats.size()) {
    if (uintptr_t empty = 0; seats[i].thread.compare_exchange_strong(empty, own)) return seats[i].thread;
  }
}

// The exiting thread goes on, and so does a log callback's call, since exit waits for the scope around it.
[[gnu::cold]] void wait_out_the_exit() {
  const auto is_own = [](const Seat& seat) { return seat.thread == own_thread(); };
  if (exiting_thread == own_thread() || std::ranges::any_of(seats, is_own)) return;
  while (ExitClock::now() - kLateCallWaits < handlers_began.load())
    std::this_thread::sleep_for(kExitPollInterval);
}

void wait_for_open_scopes() {
  if (uintptr_t none = 0; !exiting_thread.compare_exchange_strong(none, own_thread())) return;
  const auto deadline = ExitClock::now() + kExitWaits;
  for (const Seat& seat : seats) {
    while (seat.thread != 0 && seat.thread != own_thread() && ExitClock::now() < deadline) {
      std::this_thread::sleep_for(kExitPollInterval);
    }
  }
  handlers_began = ExitClock::now();
}

void forget_other_threads() {
  for (Seat& seat : seats) {
    if (seat.thread != 0 && seat.thread != own_thread()) seat.thread = 0;
  }
  if (exiting_thread == own_thread()) return;
  exiting_thread = 0;
  handlers_began = ExitClock::time_point::max();
}

// A compiler registers handlers as it works, so ours can be too late. The main thread's thread_local objects
// are destroyed before any handler runs.
struct MainThreadExit {
  ~MainThreadExit() {
    if (gettid() == getpid()) wait_for_open_scopes();
  }
};

[[gnu::constructor]] void watch_exit_and_fork() {
  watch_this_threads_exit();
  pthread_atfork(nullptr, nullptr, forget_other_threads);
}

}  // namespace

// The seat is taken before the flag is read, and exit sets the flag before it reads the seats.
[[gnu::hot]] CallScope::CallScope(Late late) : seat_(&take_seat()) {
  if (!is_exiting() || late == Late::goes_on) return;
  seat_->store(0);
  wait_out_the_exit();
  seat_ = &take_seat();
}

void precede_exit_handlers() { std::atexit(wait_for_open_scopes); }

void watch_this_threads_exit() { thread_local const MainThreadExit watcher; }

bool exit_has_overtaken_us() {
  return handlers_began.load() != ExitClock::time_point::max() && exiting_thread != own_thread();
}

bool is_exiting() { return exiting_thread != 0; }

}  // namespace kjit
