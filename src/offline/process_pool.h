// Numbered jobs on forked workers. Compilers serialize threads, and a process can crash alone.
#pragma once

#include <functional>
#include <string>

namespace kjit {

struct JobResult {
  bool failed;
  std::string text;  // what the job returned, or why it failed
};

// `job` runs in a worker, so it must not use a GPU's driver. `done` runs here, as each job ends.
// A job that throws or kills its worker has failed, and the rest go on.
void run_in_processes(size_t count, size_t workers, const std::function<std::string(size_t)>& job,
                      const std::function<void(size_t, const JobResult&)>& done);

// The cores that this process may run on.
size_t usable_cores();

}  // namespace kjit
