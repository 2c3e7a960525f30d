#include "runtime/busy_scope.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "runtime/call_scope.h"

namespace kjit {
namespace {

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int busy_threads = 0;
  int forks_waiting = 0;
};

thread_local int scope_depth = 0;
std::atomic<uint32_t> generation{1};

Gate& gate();

// A log callback may fork from inside a scope, which must not wait for itself.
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
  new (&gate()) Gate{{}, {}, own_scopes()};
  ++generation;
}

Gate& gate() {
  static Gate* const instance = [] {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return new Gate;
  }();
  return *instance;
}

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

uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace kjit
