// The thread that compiles and loads in the background. It exists only while it has jobs.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace kjit {

class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Drops the jobs that have not started, and waits for the one that has.
  ~Worker();

  // The job must not throw. A forked child forgets the jobs of its parent.
  void submit(std::function<void()> job);
  void wait_until_idle();

 private:
  // Only inside a BusyScope.
  std::unique_lock<std::mutex> lock_state();
  void run();

  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
  std::thread thread_;
  bool running_ = false;
  uint32_t generation_ = 0;
};

}  // namespace kjit
