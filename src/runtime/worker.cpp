#include "runtime/worker.h"

#include "runtime/busy_scope.h"
#include "runtime/call_scope.h"

namespace kjit {

Worker::~Worker() {
  {
    const BusyScope busy;
    const auto lock = lock_state();
    jobs_.clear();
  }
  if (thread_.joinable()) thread_.join();
}

std::unique_lock<std::mutex> Worker::lock_state() {
  std::unique_lock lock(mutex_);
  if (generation_ != process_generation()) {
    generation_ = process_generation();
    new (&thread_) std::thread;  // the parent's thread can be neither joined nor detached here
    running_ = false;
    jobs_.clear();
  }
  return lock;
}

void Worker::submit(std::function<void()> job) {
  const BusyScope busy;
  const auto lock = lock_state();
  if (!running_) {
    if (thread_.joinable()) thread_.join();
    thread_ = std::thread(&Worker::run, this);
    running_ = true;
  }
  jobs_.push_back(std::move(job));
}

void Worker::run() {
  while (true) {
    const CallScope scope(CallScope::Late::goes_on);
    const BusyScope busy;
    auto lock = lock_state();
    running_ = !is_exiting() && !jobs_.empty();
    if (!running_) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

// Polling, because a wait on a condition would hold the mutex outside a BusyScope, or a fork up inside one.
void Worker::wait_until_idle() {
  const auto idle = [this] {
    const BusyScope busy;
    const auto lock = lock_state();
    return !running_;
  };
  while (!idle()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace kjit
