#pragma once

#include <string>
#include <vector>

namespace kjit {

struct ProcessResult {
  int status;          // the exit code, or 128 plus the signal that ended it
  std::string output;  // stdout and stderr together
};

// Runs a program, found through PATH, to its end. No shell is involved.
ProcessResult run_process(std::vector<std::string> command);

}  // namespace kjit
