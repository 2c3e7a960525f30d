// Numbered jobs on forked workers. Compilers serialize threads, and a process can crash alone.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace kjit {

struct JobResult {
  bool failed;
  std::string text;  // what the job returned, or why it failed
};

struct PoolLimits {
  size_t workers = 1;
  std::chrono::milliseconds patience = std::chrono::minutes(10);  // for one job
  std::chrono::steady_clock::time_point deadline =
      std::chrono::steady_clock::time_point::max();  // no job starts after it
};

// `job` runs in a worker, so it may use a GPU's driver only if this process never has. `done` runs here,
// as each job ends. A job that throws, hangs or kills its worker has failed, and a new worker goes on.
void run_in_processes(size_t count, const PoolLimits& limits, const std::function<std::string(size_t)>& job,
                      const std::function<void(size_t, const JobResult&)>& done);

// The cores that this process may run on.
size_t usable_cores();

}  // namespace kjit
