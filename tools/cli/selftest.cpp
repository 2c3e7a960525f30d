#include "flags.h"
#include "offline/peak.h"
#include "offline/self_test.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

using Outcome = SelfTest::Outcome;

constexpr std::array<std::string_view, 3> kOutcomeWords{"passed", "failed", "not_run"};

// What a reader of the bug needs to know first.
void add_setup(const TunedDevice& device, const Settings& settings, Report& report) {
  const Target& target = device.target;
  Runtime runtime(settings, all_ops());
  InstalledCompiler& compiler = runtime.store().compiler(target.backend);
  std::vector<std::string> tables;
  for (const Table& table : runtime.tuning().tables()) {
    if (table.applies_to(target)) tables.push_back(table.origin);
  }
  report.json = {{"version", KERNJIT_VERSION},
                 {"device", format("{}:{}", backend_name(device.id.backend), device.id.index)},
                 {"arch", target.arch},
                 {"card", target.gpu},
                 {"sms", target.multiprocessors},
                 {"driver", release_text(device.driver)},
                 {"compiler", compiler.exists() ? compiler.open().version() : "no compiler"},
                 {"tables", tables}};
  const auto text = [&](const char* key) { return report.json[key].get<std::string>(); };
  report.line("kernjit {} on {} ({})", KERNJIT_VERSION, text("device"), target.arch);
  if (target.backend != KJ_BACKEND_HOST)
    report.line("GPU: {}, {} SMs, driver for release {}", target.gpu, target.multiprocessors, text("driver"));
  report.line("compiler: {}", text("compiler"));
  report.line("tables: {}", join(tables));
}

void add_peak(const SelfTest& test, const Target& target, Report& report) {
  report.json["peak_instruction"] = peak_instruction(target);
  report.json["peak_tflops"] = test.peak_flops == 0 ? Json() : Json(test.peak_flops / 1e12);
  if (test.peak_flops == 0) return report.line("peak: not measured: {}", test.why_no_peak);
  report.line("peak: {:.4g} TFLOP/s, measured with {}", test.peak_flops / 1e12, peak_instruction(target));
}

// Gives its row of the table.
std::vector<std::string> add_result(const SelfTest::Result& result, double peak_flops, Report& report) {
  Json json{{"problem", problem_json({result.problem, result.problem})}};
  json.update(choice_json(result.choice));
  json["outcome"] = kOutcomeWords.at(static_cast<size_t>(result.outcome));
  std::vector<std::string> row{
      "ok", "-", "-", "-", "-", format("{}: {}", describe(result.problem), describe(result.choice))};
  if (result.outcome == Outcome::passed) {
    json["relative_l2"] = result.relative_l2;
    row[1] = format("{:.1e}", result.relative_l2);
  } else {
    json["why"] = result.why;
    row[0] = result.outcome == Outcome::failed ? "FAILED" : "not run";
    row.back() += format("\n    {}", result.why);
  }
  if (result.seconds != 0) {
    json.update(
        {{"microseconds", result.seconds * 1e6}, {"share_of_copy", result.copy_seconds / result.seconds}});
    row[2] = format("{:.1f}", result.seconds * 1e6);
    row[3] = format("{:.0f}%", 100 * result.copy_seconds / result.seconds);
    if (const double flops = work_of(result.problem).flops; flops != 0 && peak_flops != 0) {
      json["share_of_peak"] = flops / result.seconds / peak_flops;
      row[4] = format("{:.0f}%", 100 * flops / result.seconds / peak_flops);
    }
  }
  report.json["results"].push_back(json);
  return row;
}

}  // namespace

Report selftest_command(const Options& options) {
  const auto deadline = deadline_of(options.budget.empty() ? "4m" : options.budget);
  const std::chrono::milliseconds patience = parse_duration("--timeout", options.timeout);
  const bool names_problems = !options.files.empty() || !options.models.empty() || options.grid;
  const Workload workload =
      names_problems ? workload_of(options).workload : shipped_workload("selftest.json");
  if (workload.empty()) refuse("the workload has no problems, so nothing would be tested");
  const TunedDevice device = probe_device(device_id_of(options));
  Settings settings = settings_of(options);
  settings.on_miss = KJ_ON_MISS_COMPILE;
  const SelfTest test =
      self_test(workload, {settings, device, jobs_of(options), deadline, patience, show_progress}, all_ops());

  Report report;
  add_setup(device, settings, report);
  add_peak(test, device.target, report);
  report.json["results"] = Json::array();
  std::vector<std::vector<std::string>> rows{
      {"result", "error", "us", "of copy", "of peak", "problem: choice"}};
  for (const SelfTest::Result& result : test.results)
    rows.push_back(add_result(result, test.peak_flops, report));
  report.text += table_text(rows);

  const auto count = [&](Outcome outcome) {
    return std::ranges::count(test.results, outcome, &SelfTest::Result::outcome);
  };
  for (const Outcome outcome : {Outcome::passed, Outcome::failed, Outcome::not_run})
    report.json[std::string(kOutcomeWords.at(static_cast<size_t>(outcome)))] = count(outcome);
  report.line("{} passed, {} failed, {} not run", count(Outcome::passed), count(Outcome::failed),
              count(Outcome::not_run));
  if (count(Outcome::passed) != std::ssize(test.results)) report.exit = Exit::failure;
  return report;
}

}  // namespace kjit::cli
