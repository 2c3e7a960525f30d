#include "crash_note.h"
#include "flags.h"
#include "offline/timing.h"
#include "offline/warm.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

struct Contest {
  Problem problem;
  std::vector<Choice> choices;  // the table's first
};

std::vector<Contest> contests_of(const Options& options, const Tuning& tuning, const Target& target) {
  std::vector<Contest> contests;
  for (const ProblemRange& range : workload_of(options).workload) {
    for (const Problem& problem : samples_of(range)) {
      std::vector<Choice> choices;
      if (options.all_choices) choices = problem.op->choices(problem, target);
      const Choice picked = tuning.explain(problem, target).route.choice;
      std::erase(choices, picked);
      choices.insert(choices.begin(), picked);
      contests.push_back({problem, choices});
    }
  }
  return contests;
}

// Only to use every core: a kernel that fails here fails again, with its message, when it is loaded.
void compile_ahead(Runtime& runtime, const std::vector<Contest>& contests, const Target& target,
                   size_t jobs) {
  if (!runtime.store().cache().writable() || !runtime.store().compiler(target.backend).exists()) return;
  KernelSet wanted;
  for (const auto& [problem, choices] : contests) wanted.add_contest(problem, choices, target);
  warm(runtime.store(), wanted, jobs, show_progress);
}

Json timing_json(const Timing& timing, double bytes, double copy_seconds) {
  Json json = choice_json(timing.choice);
  json["passed"] = timing.verdict.passed();
  json["checked"] = timing.verdict.checked;
  json.update(timing.verdict.passed() ? Json{{"microseconds", timing.seconds * 1e6},
                                             {"gb_per_second", bytes / timing.seconds / 1e9},
                                             {"share_of_copy", copy_seconds / timing.seconds}}
                                      : Json{{"failure", timing.verdict.failure}});
  return json;
}

}  // namespace

Report bench_command(const Options& options) {
  Runtime runtime(settings_of(options), all_ops());
  Device& device = device_of(options);
  const Target& target = device.target();
  const std::vector<Contest> contests = contests_of(options, runtime.tuning(), target);
  compile_ahead(runtime, contests, target, jobs_of(options));

  if (!options.templates.empty()) explain_faults();
  Stopwatch stopwatch(runtime, device);
  Report report{
      {{"device", device.name()}, {"arch", target.arch}, {"card", target.gpu}, {"results", Json::array()}}};
  std::vector<std::vector<std::string>> rows{{"problem", "us", "GB/s", "of copy", "choice"}};
  for (const auto& [problem, choices] : contests) {
    const auto [timings, copy_seconds] = stopwatch.compare(problem, choices, /*with_copy=*/true);
    const double bytes = work_of(problem).bytes;
    Json result{{"problem", problem_json({problem, problem})}, {"copy_microseconds", copy_seconds * 1e6}};
    result.update(timing_json(timings.front(), bytes, copy_seconds));
    for (const Timing& timing : timings) {
      if (options.all_choices) result["choices"].push_back(timing_json(timing, bytes, copy_seconds));
      const std::string label = &timing == timings.data() ? describe(problem) : "";
      if (timing.verdict.passed()) {
        rows.push_back(
            {label, format("{:.2f}", timing.seconds * 1e6), format("{:.1f}", bytes / timing.seconds / 1e9),
             format("{:.1f}%", 100 * copy_seconds / timing.seconds),
             describe(timing.choice) + (timing.verdict.checked ? "" : " (the reference: not checked)")});
      } else {
        rows.push_back(
            {label, "-", "-", "-", format("{} FAILED: {}", describe(timing.choice), timing.verdict.failure)});
        report.exit = Exit::failure;
      }
    }
    report.json["results"].push_back(result);
    show_progress(report.json["results"].size(), contests.size());
  }
  report.line("{} ({}) {}", device.name(), target.arch, target.gpu);
  report.text += table_text(rows);
  return report;
}

}  // namespace kjit::cli
