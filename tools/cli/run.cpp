#include <unistd.h>

#include "backend/host/grid.h"
#include "core/error.h"
#include "crash_note.h"
#include "flags.h"
#include "offline/trial.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

// Past the machine's memory the check would be killed halfway instead of refused.
void require_room_to_check(const Problem& problem) {
  constexpr double kHostBytesPerByte = 10;  // each tensor, its copies, and its values in fp64
  const double needed = work_of(problem).bytes * kHostBytesPerByte;
  const double installed =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (needed > installed) {
    refuse("--shape: checking this against fp64 takes {:.0f} GB of memory, and the machine has {:.0f}",
           needed / 1e9, installed / 1e9);
  }
}

// The host device that stands in for a named target.
Device& stand_in_device(const Options& options, const Target& target) {
  if (options.device.empty()) return find_device({KJ_BACKEND_HOST, target.wave_size == 64 ? 1 : 0});
  if (device_id_of(options).backend != KJ_BACKEND_HOST) refuse("--target goes only with --device host");
  return device_of(options);
}

// Only a run shows what a kernel takes through shared<T>(), which no description states.
void require_shared_memory_of(const Target& target, const Solution& solution, int64_t used) {
  constexpr int64_t kMostStaticOnNvidia = 48 << 10;
  if (used > target.shared_bytes()) {
    refuse("{} uses {} bytes of shared memory, and {} has {}", describe(solution.choice), used, target.arch,
           target.shared_bytes());
  }
  int64_t stated = 0;
  for (const KernelSpec& spec : solution.problem.op->kernels(solution))
    stated = std::max(stated, spec.shared_bytes);
  if (target.backend == KJ_BACKEND_CUDA && used - stated > kMostStaticOnNvidia) {
    refuse(
        "{} uses {} bytes of shared memory through shared(), and {} allows {}; more takes \"shared_bytes\" "
        "and large_shared()",
        describe(solution.choice), used - stated, target.arch, kMostStaticOnNvidia);
  }
}

}  // namespace

Report run_command(const Options& options) {
  Runtime runtime(settings_of(options), all_ops());
  const std::optional<Target> named = named_target_of(options);
  Device& device = named ? stand_in_device(options, *named) : device_of(options);
  Request request = request_of(options, runtime.tuning(), named.value_or(device.target()));
  const Problem& problem = request.problem;
  const Op& op = *problem.op;
  require_room_to_check(problem);
  if (const std::string why = named ? op.legalize(problem, device.target(), request.choice) : "";
      !why.empty())
    refuse("{} picks {}, which {} cannot run: {}", options.targets.front(), describe(request.choice),
           device.name(), why);

  if (!options.templates.empty()) explain_faults();
  Trial trial(device, op, example_of(problem), 0);
  trial.prepare_reference(runtime);
  std::ignore = host::take_peak_shared_bytes();
  if (request.explanation && !named) {
    runtime.call(op, device.id(), trial.call());
  } else {
    launch(device, op, trial.call(), request.choice, runtime.load(device, {problem, request.choice}));
  }
  if (named) require_shared_memory_of(*named, {problem, request.choice}, host::take_peak_shared_bytes());
  const kj_counters counters = runtime.counters();  // before the reference compiles anything of its own
  const Verdict verdict = trial.judge();
  const bool generic = counters.generic_launches > 0;
  const Choice choice = generic ? op.generic(problem).value_or(Solution{}).choice : request.choice;
  const bool checked = !trial.is_reference(choice);

  Report report{{{"problem", problem_json({problem, problem})},
                 {"device", device.name()},
                 {"arch", device.target().arch}}};
  report.json.update(choice_json(choice));
  report.json.update({{"generic", generic},
                      {"compiled", counters.compiles},
                      {"passed", verdict.passed()},
                      {"checked", checked},
                      {"relative_l2", verdict.relative_l2}});
  report.line("{}", describe(problem));
  report.line("ran {}{} on {} ({}), {}", generic ? "the generic kernel, " : "", describe(choice),
              device.name(), device.target().arch,
              counters.compiles == 0 ? "from the cache"
                                     : format("compiled in {} ms", counters.compile_nanoseconds / 1'000'000));
  if (verdict.passed() && trial.changed_nothing()) {
    report.json["checked"] = false;
    report.line("not checked: no element changed. Look at the variant's \"blocks\", and at the ranges");
  } else if (verdict.passed() && !checked) {
    report.line(
        "not checked: this is the reference variant itself. It wrote all its outputs, and nothing else");
  } else if (verdict.passed()) {
    report.line("passed: relative L2 error {:.2g} against {}", verdict.relative_l2,
                harness_of(op)->reference_choice() ? "the reference variant" : "fp64");
  } else {
    report.json["failure"] = verdict.failure;
    report.line("FAILED: {}", verdict.failure);
    report.exit = Exit::failure;
  }
  return report;
}

}  // namespace kjit::cli
