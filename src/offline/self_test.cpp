#include "offline/self_test.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "offline/peak.h"
#include "offline/process_pool.h"
#include "offline/timing.h"

namespace kjit {
namespace {

class SelfTester {
 public:
  SelfTester(const TuningRun& run, OpList ops) : run_(run), runtime_(run.settings, ops) {}

  SelfTest test(const Workload& workload) {
    for (const ProblemRange& range : workload) {
      for (const Problem& problem : samples_of(range))
        test_.results.push_back({problem, runtime_.tuning().explain(problem, target()).route.choice});
    }
    compile_ahead();
    check();
    find_peak();
    time();
    return test_;
  }

 private:
  using Outcome = SelfTest::Outcome;
  using Result = SelfTest::Result;

  [[nodiscard]] const Target& target() const { return run_.device.target; }
  [[nodiscard]] bool on_host() const { return target().backend == KJ_BACKEND_HOST; }
  [[nodiscard]] PoolLimits limits(size_t workers) const { return {workers, run_.patience, run_.deadline}; }

  // The host would take hours over a GPU's problem.
  [[nodiscard]] bool is_timed(const Problem& problem) const {
    return !on_host() || stand_in_for(problem) == problem;
  }

  // Only to use every core: a kernel that fails here fails again, with its message, when it is loaded.
  void compile_ahead() {
    KernelStore& store = runtime_.store();
    if (!store.cache().writable() || !store.compiler(target().backend).exists()) return;
    KernelSet kernels;
    for (const Result& result : test_.results) {
      const ProblemRange range{result.problem, result.problem};
      kernels.add({stand_in_for(result.problem), result.choice}, target(), range);
      if (is_timed(result.problem)) kernels.add({result.problem, result.choice}, target(), range);
    }
    warm(store, kernels, run_.workers, run_.progress);
  }

  // Only in a child.
  Stopwatch& stopwatch() {
    if (!stopwatch_) stopwatch_ = std::make_unique<Stopwatch>(runtime_, find_device(run_.device.id));
    return *stopwatch_;
  }

  void check() {
    const auto in_child = [&](size_t job) {
      const Result& result = test_.results[job];
      const Verdict verdict = stopwatch().check(result.problem, {result.choice}).front().verdict;
      return Json{verdict.failure, verdict.relative_l2, verdict.checked}.dump();
    };
    size_t done = 0;
    const auto record = [&](size_t job, const JobResult& reply) {
      Result& result = test_.results[job];
      const Json verdict = reply.failed ? Json{reply.text, 0, true} : Json::parse(reply.text);
      result.why = verdict[0];
      result.relative_l2 = verdict[1].is_number() ? verdict[1].get<double>() : NAN;
      result.outcome = result.why.empty() ? Outcome::passed : Outcome::failed;
      if (result.why.empty() && !verdict[2].get<bool>()) {
        result.outcome = Outcome::not_run;
        result.why = "this choice is itself the op's reference";
      }
      run_.progress(++done, test_.results.size());
    };
    run_in_processes(test_.results.size(), limits(on_host() ? run_.workers : 1), in_child, record);
  }

  void find_peak() {
    run_in_processes(
        1, limits(1),
        [&](size_t) { return Json(measure_peak(runtime_, find_device(run_.device.id))).dump(); },
        [&](size_t, const JobResult& reply) {
          test_.why_no_peak = reply.failed ? reply.text : "";
          if (!reply.failed) test_.peak_flops = Json::parse(reply.text);
        });
  }

  void time() {
    std::vector<Result*> timed;
    for (Result& result : test_.results) {
      if (result.outcome == Outcome::passed && is_timed(result.problem)) timed.push_back(&result);
    }
    const auto in_child = [&](size_t job) {
      const Comparison comparison =
          stopwatch().compare(timed[job]->problem, {timed[job]->choice}, /*with_copy=*/true);
      const Timing& timing = comparison.timings.front();
      if (!timing.verdict.passed()) throw Error(KJ_ERROR_DEVICE, timing.verdict.failure);
      return Json{timing.seconds, comparison.copy_seconds}.dump();
    };
    const auto record = [&](size_t job, const JobResult& reply) {
      Result& result = *timed[job];
      if (reply.failed) {
        result.outcome = Outcome::failed;
        result.why = format("while it was timed: {}", reply.text);
      } else {
        std::tie(result.seconds, result.copy_seconds) =
            Json::parse(reply.text).get<std::pair<double, double>>();
      }
      run_.progress(job + 1, timed.size());
    };
    run_in_processes(timed.size(), limits(1), in_child, record);
  }

  const TuningRun& run_;
  Runtime runtime_;
  std::unique_ptr<Stopwatch> stopwatch_;
  SelfTest test_;
};

}  // namespace

SelfTest self_test(const Workload& workload, const TuningRun& run, OpList ops) {
  return SelfTester(run, ops).test(workload);
}

}  // namespace kjit
