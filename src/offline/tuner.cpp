#include "offline/tuner.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "offline/process_pool.h"
#include "offline/timing.h"

namespace kjit {
namespace {

// Compiling and timing take turns in batches of a few seconds, so that a budget cuts neither off entirely.
constexpr size_t kKernelsPerWorkerAndBatch = 40;

struct Contest {
  Problem problem;
  std::vector<Choice> choices;
};

class Tuner {
 public:
  Tuner(const TuningRun& run, OpList ops, Journal& journal)
      : run_(run), runtime_(run.settings, ops), journal_(journal) {}

  // The choices that the journal lacks. What the tables pick now is among them: a rule has to beat it.
  Contest contest_for(const Problem& problem) {
    std::vector<Choice> choices = problem.op->choices(problem, run_.device.target);
    const Choice current = runtime_.tuning().explain(problem, run_.device.target).route.choice;
    if (std::find(choices.begin(), choices.end(), current) == choices.end()) choices.push_back(current);
    const Times& known = journal_.times_of(problem);
    std::erase_if(choices, [&](const Choice& choice) { return known.has(key_of(choice)); });
    return {problem, choices};
  }

  void run(std::span<const Problem> problems) {
    total_ = problems.size();
    while (!problems.empty() && has_time()) {
      KernelSet kernels;
      std::vector<Contest> batch;
      for (; !problems.empty() && kernels.kernels().size() < kKernelsPerWorkerAndBatch * run_.workers;
           problems = problems.subspan(1)) {
        const Contest contest = contest_for(problems.front());
        kernels.add_contest(contest.problem, contest.choices, run_.device.target);
        if (contest.choices.empty()) ++done_;
        if (!contest.choices.empty()) batch.push_back(contest);
      }
      warm(runtime_.store(), kernels, run_.workers, [&](size_t, size_t) { run_.progress(done_, total_); });
      time(time(batch, /*counts=*/true), /*counts=*/false);
    }
    run_.progress(total_, total_);
  }

 private:
  [[nodiscard]] bool has_time() const { return std::chrono::steady_clock::now() < run_.deadline; }

  // Runs in the child.
  std::string time_in_child(const Contest& contest) {
    if (!stopwatch_) stopwatch_ = std::make_unique<Stopwatch>(runtime_, find_device(run_.device.id));
    Times times;
    for (const Timing& timing :
         stopwatch_->compare(contest.problem, contest.choices, /*with_copy=*/false).timings) {
      if (timing.verdict.passed()) {
        times.seconds[key_of(timing.choice)] = timing.seconds;
      } else {
        times.dropped[key_of(timing.choice)] = timing.verdict.failure;
      }
    }
    return times.json().dump();
  }

  // Where a contest fails as a whole, its choices are returned one to a contest, to find which are to blame.
  std::vector<Contest> time(const std::vector<Contest>& contests, bool counts) {
    std::vector<Contest> retries;
    const auto record = [&](size_t job, const JobResult& result) {
      const auto& [problem, choices] = contests[job];
      Times times;
      if (!result.failed) {
        times.add(Json::parse(result.text));
      } else if (choices.size() == 1) {
        times.dropped[key_of(choices.front())] = result.text;
      } else {
        for (const Choice& choice : choices) retries.push_back({problem, {choice}});
      }
      journal_.add(problem, times);
      run_.progress(done_ += counts ? 1 : 0, total_);
    };
    run_in_processes(
        contests.size(), {1, run_.patience, run_.deadline},
        [&](size_t job) { return time_in_child(contests[job]); }, record);
    return retries;
  }

  const TuningRun& run_;
  Runtime runtime_;
  Journal& journal_;
  std::unique_ptr<Stopwatch> stopwatch_;  // only ever in a child
  size_t done_ = 0;
  size_t total_ = 0;
};

}  // namespace

TunedDevice probe_device(kj_device id) {
  const auto query = [&](size_t) {
    const Device& device = find_device(id);
    const Target& target = device.target();
    return Json{device.name(),
                target.arch,
                target.gpu,
                target.multiprocessors,
                driver_version(target.backend),
                target.max_cluster_blocks}
        .dump();
  };
  TunedDevice found{};
  run_in_processes(1, {}, query, [&](size_t, const JobResult& result) {
    if (result.failed) throw Error(KJ_ERROR_UNAVAILABLE, result.text);
    const Json facts = Json::parse(result.text);
    found = {parse_device(facts[0].get<std::string>()), parse_target(facts[1].get<std::string>()), facts[4]};
    found.target.gpu = facts[2];
    found.target.multiprocessors = facts[3];
    found.target.max_cluster_blocks = facts[5];
  });
  return found;
}

Workload measure(const Workload& workload, const TuningRun& run, OpList ops, Journal& journal) {
  std::vector<Problem> problems;
  for (const ProblemRange& range : workload) {
    for (const Problem& problem : samples_of(range)) problems.push_back(problem);
    if (problems.size() > kMaxProblems) {
      refuse("this takes more than the limit of {} measured problems in one run", kMaxProblems);
    }
  }
  Tuner tuner(run, ops, journal);
  tuner.run(problems);

  Workload covered = workload;
  std::erase_if(covered, [&](const ProblemRange& range) {
    const std::vector<Problem> samples = samples_of(range);
    return std::any_of(samples.begin(), samples.end(),
                       [&](const Problem& problem) { return !tuner.contest_for(problem).choices.empty(); });
  });
  return covered;
}

}  // namespace kjit
