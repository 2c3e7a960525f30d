// From measured times to a few range rules: the cuts that lose least against each problem's best choice,
// where every rule has to earn its place.
#pragma once

#include "heuristics/tuning.h"
#include "offline/journal.h"
#include "workload/workload.h"

namespace kjit {

struct Fit {
  std::vector<Json> rules;  // as a table has them
  // Over the measured problems, the geometric mean of time over best time: before, and with the rules.
  double before = 1;
  double after = 1;
};

// The rules cover the workload's problems alone, and only where they beat what `current` picks by more
// than the noise. With `generalize` they also reach every problem between and around them, as a shipped
// table must.
Fit fit_rules(const Workload& workload, const std::function<const Times&(const Problem&)>& times_of,
              const Tuning& current, const Target& target, bool generalize);

}  // namespace kjit
