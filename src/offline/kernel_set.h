// The kernels that a run has to compile or find, each once.
#pragma once

#include <unordered_set>

#include "heuristics/tuning.h"
#include "specialize/source.h"
#include "workload/workload.h"

namespace kjit {

// A model needs a few dozen for each target. This many take one core about half an hour.
inline constexpr size_t kMaxKernelsPerRun = 20'000;

struct WantedKernel {
  KernelSpec spec;
  Target target;
  ProblemRange serves;  // the first range that needed it

  [[nodiscard]] Source source() const { return specialize(spec, target); }
};

class KernelSet {
 public:
  // All refuse to grow past kMaxKernelsPerRun.
  void add(const Solution& solution, const Target& target, const ProblemRange& serves);
  // What a Stopwatch runs to check and to time these choices.
  void add_contest(const Problem& problem, std::span<const Choice> choices, const Target& target);
  // Every kernel that the tables can pick for the workload, and the generic ones. A target that names
  // no GPU stands for every GPU of its arch that a table names, and for the rest.
  void add(const Workload& workload, const Tuning& tuning, const Target& target);

  [[nodiscard]] const std::vector<WantedKernel>& kernels() const { return kernels_; }

 private:
  std::vector<WantedKernel> kernels_;
  std::unordered_set<std::string> seen_;
};

}  // namespace kjit
