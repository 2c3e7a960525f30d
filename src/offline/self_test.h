// Checks and times what the tables pick on one device. As in tuner.h, only child processes use it, so a
// kernel that faults or hangs is one failure among the results.
#pragma once

#include "offline/tuner.h"

namespace kjit {

struct SelfTest {
  enum class Outcome : uint8_t { passed, failed, not_run };
  struct Result {
    Problem problem;
    Choice choice;
    Outcome outcome = Outcome::not_run;
    std::string why = "the budget ran out";  // unless it passed
    double relative_l2 = 0;
    double seconds = 0;  // 0 if it was not timed
    double copy_seconds = 0;
  };

  std::vector<Result> results;
  double peak_flops = 0;  // 0 if it was not measured, and then:
  std::string why_no_peak = "the budget ran out";
};

// Every problem is checked before any is timed, so a short budget costs the times first.
SelfTest self_test(const Workload& workload, const TuningRun& run, OpList ops);

}  // namespace kjit
