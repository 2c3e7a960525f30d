#include <unistd.h>

#include "core/error.h"
#include "core/hash.h"
#include "flags.h"
#include "offline/rule_fit.h"
#include "offline/table_file.h"
#include "offline/timing.h"
#include "offline/tuner.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

Json setup_of(const TunedDevice& device, KernelStore& store) {
  return {{"card", device.target.gpu.empty() ? device.target.arch : device.target.gpu},
          {"driver", release_text(device.driver)},
          {"compiler", store.compiler(device.target.backend).open().version()},
          {"kernjit", KERNJIT_VERSION}};
}

// Times hold for one set-up and one text of the templates.
Json journal_setup(Json setup) {
  setup["templates"] = digest(join(embedded_templates(), "", &EmbeddedFile::text));
  return setup;
}

// describe(choice), from the key_of(choice) that a journal holds.
std::string with_aliases(const Op& op, std::string key) {
  for (const Variant& variant : op.variants()) {
    if (!key.starts_with(format("{} ", variant.name))) continue;
    for (const Field& param : variant.params) {
      const size_t at = key.find(format(" {}=", param.name));
      if (at != std::string::npos) key.replace(at + 1, param.name.size(), param.label());
    }
  }
  return key;
}

void add_dropped(const Workload& workload, Journal& journal, Report& report) {
  Json dropped = Json::array();
  for (const ProblemRange& range : workload) {
    for (const Problem& problem : samples_of(range)) {
      const Times& times = journal.times_of(problem);
      for (const auto& [choice, why] : times.dropped) {
        dropped.push_back({{"problem", problem_json({problem, problem})}, {"choice", choice}, {"why", why}});
        report.line("dropped {} for {}: {}", with_aliases(*problem.op, choice), describe(problem), why);
      }
      if (!times.seconds.empty()) continue;
      report.line("FAILED: no choice is left for {}", describe(problem));
      report.exit = Exit::failure;
    }
  }
  report.json["dropped"] = dropped;
}

}  // namespace

Report tune_command(const Options& options) {
  const auto deadline = deadline_of(options.budget);
  const bool generalize = options.generalize || options.grid;
  const std::chrono::milliseconds patience = parse_duration("--timeout", options.timeout);
  const Workload workload = workload_of(options).workload;
  // A user's template that cannot be checked is refused here, and not dropped choice by choice.
  for (const ProblemRange& range : workload) {
    if (!range.smallest.op->default_choices().empty()) std::ignore = example_of(samples_of(range).front());
  }
  const TunedDevice device = probe_device(device_id_of(options));
  if (!options.gpu.empty() && !Table{.gpu = options.gpu}.applies_to(device.target)) {
    refuse("--gpu: {} is not part of this GPU's name, {}", quote(options.gpu), quote(device.target.gpu));
  }
  require_mergeable(options.output, device.target, all_ops());

  Settings settings = settings_of(options);
  settings.on_miss = KJ_ON_MISS_COMPILE;
  if (is_file(options.output)) settings.tuning.insert(settings.tuning.begin(), options.output);
  Runtime runtime(settings, all_ops());
  const Json setup = setup_of(device, runtime.store());
  const std::string journal_path = options.journal.empty() ? options.output + ".journal" : options.journal;
  Journal journal(journal_path, journal_setup(setup));

  const Workload covered = measure(
      workload, {settings, device, jobs_of(options), deadline, patience, show_progress}, all_ops(), journal);
  const bool complete = covered.size() == workload.size();
  const Fit fit = fit_rules(covered, std::bind_front(&Journal::times_of, &journal), runtime.tuning(),
                            device.target, generalize);
  // General rules from a part of the workload would claim the rest of it too.
  const bool writes = complete || (!generalize && !covered.empty());

  Report report{{{"table", options.output},
                 {"written", writes},
                 {"complete", complete},
                 {"problems", workload.size()},
                 {"measured", covered.size()},
                 {"rules", writes ? fit.rules.size() : 0},
                 {"over_best_before", fit.before},
                 {"over_best_after", fit.after}}};
  add_dropped(covered, journal, report);
  report.line("measured {} of {} problems on {}", covered.size(), workload.size(),
              setup["card"].get<std::string>());
  if (writes) {
    const std::string copy =
        merge_into_table(options.output, device.target, all_ops(), {fit.rules, options.gpu, setup});
    const std::string gain =
        format(": the time over the best choice's goes from {:.3f} to {:.3f}", fit.before, fit.after);
    report.line("{} new rules in {}{}", fit.rules.size(), options.output,
                report.exit == Exit::success ? gain : "");
    if (!copy.empty()) report.line("its comments could not be carried over; the old table is in {}", copy);
  }
  if (!complete) report.line("the budget ran out; the same command goes on from {}", journal_path);
  if (complete && options.journal.empty()) unlink(journal_path.c_str());
  return report;
}

}  // namespace kjit::cli
