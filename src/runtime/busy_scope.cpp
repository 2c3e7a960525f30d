#include "runtime/busy_scope.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

namespace kjit {
namespace {

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int busy_threads = 0;
  int background_jobs = 0;
  int forks_waiting = 0;
  bool exiting = false;
};

thread_local int scope_depth = 0;
thread_local bool in_background_job = false;
std::atomic<uint32_t> generation{1};

Gate& gate();

// A log callback may fork or exit from inside a scope, which must not wait for itself.
int own_scopes() { return scope_depth > 0 ? 1 : 0; }

void before_fork() {
  std::unique_lock lock(gate().mutex);
  ++gate().forks_waiting;
  gate().changed.wait(lock, [] { return gate().busy_threads == own_scopes(); });
  lock.release();
}

void after_fork_in_parent() {
  --gate().forks_waiting;
  gate().mutex.unlock();
  gate().changed.notify_all();
}

void after_fork_in_child() {
  new (&gate()) Gate{{}, {}, own_scopes(), in_background_job ? 1 : 0};
  ++generation;
}

void finish_background_jobs() {
  std::unique_lock lock(gate().mutex);
  gate().exiting = true;
  gate().changed.wait(lock, [] { return gate().background_jobs == (in_background_job ? 1 : 0); });
}

Gate& gate() {
  static Gate* const instance = [] {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return new Gate;
  }();
  return *instance;
}

// Exit handlers run newest first, and a compiler registers more of its own as it works, so ours can be too
// late. The main thread's thread_local objects are destroyed before any of them.
struct MainThreadExit {
  ~MainThreadExit() {
    if (gettid() == getpid()) finish_background_jobs();
  }
};

void watch_this_threads_exit() { thread_local const MainThreadExit watcher; }

[[gnu::constructor]] void watch_the_loading_thread() { watch_this_threads_exit(); }

}  // namespace

BusyScope::BusyScope() {
  if (scope_depth++ > 0) return;
  watch_this_threads_exit();
  std::unique_lock lock(gate().mutex);
  gate().changed.wait(lock, [] { return gate().forks_waiting == 0; });
  ++gate().busy_threads;
}

BusyScope::~BusyScope() {
  if (--scope_depth > 0) return;
  const std::scoped_lock lock(gate().mutex);
  --gate().busy_threads;
  gate().changed.notify_all();
}

BackgroundScope::BackgroundScope() {
  // For an exit from another thread than the main one.
  [[maybe_unused]] static const int registered = std::atexit(finish_background_jobs);
  const std::scoped_lock lock(gate().mutex);
  admitted_ = !gate().exiting;
  ++gate().background_jobs;
  in_background_job = true;
}

BackgroundScope::~BackgroundScope() {
  const std::scoped_lock lock(gate().mutex);
  --gate().background_jobs;
  in_background_job = false;
  gate().changed.notify_all();
}

uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace kjit
