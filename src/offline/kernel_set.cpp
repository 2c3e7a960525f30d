#include "offline/kernel_set.h"

#include "core/error.h"
#include "harness/harness.h"

namespace kjit {
namespace {

std::vector<Target> gpus_of(const Target& target, const Tuning& tuning) {
  std::vector<Target> gpus{target};
  if (!target.gpu.empty()) return gpus;
  for (const Table* table : tuning.tables_for(target)) {
    if (!table->gpu.empty()) gpus.emplace_back(target).gpu = table->gpu;
  }
  return gpus;
}

// Also those of a MIG slice or a green context, which passes over the clusters that it cannot place.
std::vector<Choice> reachable_choices(const ProblemRange& range, const Tuning& tuning, Target target) {
  std::vector<Choice> choices;
  for (bool has_cluster = true; has_cluster; target.max_cluster_blocks /= 2) {
    has_cluster = false;
    const std::vector<Route> routes = tuning.routes(range.smallest, target);
    for (const size_t position : reachable_routes(routes, range)) {
      const Choice& choice = choices.emplace_back(routes[position].choice);
      has_cluster |=
          target.backend == KJ_BACKEND_CUDA && choice.variant->needs.is_on == &Target::has_clusters;
    }
  }
  return choices;
}

}  // namespace

void KernelSet::add(const Solution& solution, const Target& target, const ProblemRange& serves) {
  for (KernelSpec& spec : solution.problem.op->kernels(solution)) {
    if (!seen_.insert(format("{}\n{}", target.arch, instantiation(spec, target))).second) continue;
    if (kernels_.size() == kMaxKernelsPerRun) {
      refuse("this takes more than the limit of {} kernels in one run; split the workload or the targets",
             kMaxKernelsPerRun);
    }
    kernels_.push_back({std::move(spec), target, serves});
  }
}

void KernelSet::add_contest(const Problem& problem, std::span<const Choice> choices, const Target& target) {
  for (const Problem& run : {problem, stand_in_for(problem)}) {
    for (const Choice& choice : choices) add({run, choice}, target, {problem, problem});
  }
}

void KernelSet::add(const Workload& workload, const Tuning& tuning, const Target& target) {
  for (const Target& gpu : gpus_of(target, tuning)) {
    for (const ProblemRange& range : tuning.with_companions(workload, gpu)) {
      for (const Choice& choice : reachable_choices(range, tuning, gpu))
        add({range.smallest, choice}, gpu, range);
      if (const auto generic = range.smallest.op->generic(range.smallest)) add(*generic, gpu, range);
    }
  }
}

}  // namespace kjit
