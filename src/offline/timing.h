// Times an op's choices against one another and against a copy. docs/performance.md gives the method.
#pragma once

#include "offline/trial.h"
#include "runtime/runtime.h"

namespace kjit {

struct Timing {
  Choice choice;
  Verdict verdict;     // a choice that fails is not timed
  double seconds = 0;  // a call
};

struct Comparison {
  std::vector<Timing> timings;  // in the order of the choices
  double copy_seconds = 0;      // of a plain copy that moves as many bytes
};

// Where a range is timed: at its smallest sizes, at every fourfold of each, and at its largest, as far as
// they move 300 MB and take 10^12 operations. Sizes that no call can have together are left out.
std::vector<Problem> samples_of(const ProblemRange& range);

class Stopwatch {
 public:
  Stopwatch(Runtime& runtime, Device& device) : runtime_(runtime), device_(device) {}

  // Checks each choice against the reference, then times those that pass, in turns.
  Comparison compare(const Problem& problem, const std::vector<Choice>& choices, bool with_copy);
  // The first half alone, on the problem's stand-in.
  std::vector<Timing> check(const Problem& problem, const std::vector<Choice>& choices);

 private:
  Runtime& runtime_;
  Device& device_;
  std::map<std::string, Verdict> verdicts_;  // by the stand-in and the choice
};

}  // namespace kjit
