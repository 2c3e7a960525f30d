#include "core/error.h"
#include "flags.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

void add_rules(const std::optional<Explanation>& explanation, Report& report) {
  report.json["rule"] = explanation ? Json(explanation->route.rule->origin) : Json();
  report.json["passed_over"] = Json::array();
  report.line("rule:    {}", explanation ? explanation->route.rule->origin : "none: flags made the choice");
  if (!explanation) return;
  for (const auto& [rule, why] : explanation->earlier) {
    report.json["passed_over"].push_back({{"rule", rule->origin}, {"why", why}});
    report.line("  passed over {}: {}", rule->origin, why);
  }
}

Json add_resources(const Resources& used, Report& report) {
  report.line("  {} registers{}{}, {} bytes spilled, {} of scratch, {} of shared memory", used.registers,
              used.raised_registers == 0
                  ? ""
                  : format(" at launch and up to {} after setmaxnreg", used.raised_registers),
              used.scalar_registers == 0 ? "" : format(" and {} scalar ones", used.scalar_registers),
              used.spill_bytes, used.scratch_bytes, used.shared_bytes);
  for (const std::string& remark : used.remarks) report.line("  ptxas: {}", remark);
  return {{"registers", used.registers},
          {"raised_registers", used.raised_registers},
          {"scalar_registers", used.scalar_registers},
          {"spill_bytes", used.spill_bytes},
          {"scratch_bytes", used.scratch_bytes},
          {"shared_bytes", used.shared_bytes},
          {"remarks", used.remarks}};
}

}  // namespace

Report explain_command(const Options& options) {
  Runtime runtime(settings_of(options), all_ops());
  const Target target = targets_of(options).front();
  const Request request = request_of(options, runtime.tuning(), target);
  const Problem& problem = request.problem;

  Report report{{{"problem", problem_json({problem, problem})}, {"arch", target.arch}}};
  report.json.update(choice_json(request.choice));
  report.line("problem: {}", describe(problem));
  report.line("choice:  {} on {}", describe(request.choice), target.arch);
  add_rules(request.explanation, report);
  report.json["skipped_tables"] = Json::array();
  for (const Table& table : runtime.tuning().user_tables()) {
    if (table.applies_to(target)) continue;
    report.json["skipped_tables"].push_back(table.origin);
    report.line("  skipped {}: it is for {} {}", table.origin, table.archs_text(), table.gpu);
  }

  std::string sources;
  for (const KernelSpec& spec : problem.op->kernels({problem, request.choice})) {
    const Source source = specialize(spec, target);
    Json kernel{{"name", source.name}, {"key", source.key}};
    report.line("kernel:  {}, key {}", source.name, source.key);
    if (options.resources) {
      kernel["resources"] =
          add_resources(runtime.store().compiler(target.backend).open().resources(source), report);
    }
    if (options.source) kernel.update({{"options", source.options}, {"source", source.text}});
    sources += format("// {}\n{}", join(source.options, " "), source.text);
    report.json["kernels"].push_back(kernel);
  }
  // The rest becomes a comment, so that the output compiles as it is.
  if (options.source) report.text = format("// {}\n{}", join(split(report.text, "\r\n"), "\n// "), sources);
  return report;
}

}  // namespace kjit::cli
