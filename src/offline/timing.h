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

Comparison time_choices(Runtime& runtime, Device& device, const Problem& problem,
                        const std::vector<Choice>& choices);

}  // namespace kjit
