#include "offline/warm.h"

#include <sys/stat.h>

#include "cache/location.h"
#include "core/error.h"
#include "flags.h"
#include "offline/layer.h"
#include "offline/timing.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

// A layer stands alone, so it takes nothing from other directories, and nothing is evicted from it.
CacheSettings layer_settings(const std::string& output) {
  if (is_world_writable(output)) {
    refuse("--output: anyone can write to {}, so no runtime would trust it as a layer", output);
  }
  umask(022);
  return {absolute_path(output), {}, kUncapped};
}

void add_all_choices(const Workload& workload, const Target& target, KernelSet& wanted) {
  for (const ProblemRange& range : workload) {
    for (const Problem& problem : samples_of(range)) {
      for (const Choice& choice : problem.op->choices(problem, target))
        wanted.add({problem, choice}, target, range);
    }
  }
}

void add_manifest(const Manifest& manifest, const std::string& output, Report& report) {
  report.json["layer"] = manifest_json(manifest);
  report.line("layer {}:", output);
  for (const auto& [arch, compiler, oldest_driver] : manifest.targets) {
    report.line("  {} by {}{}", arch, compiler,
                oldest_driver == 0
                    ? ""
                    : format(", for drivers of release {} or later", release_text(oldest_driver)));
  }
}

}  // namespace

Report warm_command(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  Settings settings = settings_of(options);
  if (!options.output.empty()) settings.cache = layer_settings(options.output);
  Runtime runtime(settings, all_ops());
  const auto [workload, notes] = workload_of(options);
  const std::vector<Target> targets = targets_of(options);
  // Otherwise an image built on a machine without a GPU would quietly get kernels for the CPU.
  if (options.targets.empty() && options.device.empty() && targets.front().backend == KJ_BACKEND_HOST) {
    refuse("there is no GPU here to take the arch from; give --target, such as sm_90, gfx942 or host");
  }
  KernelSet wanted;
  for (const Target& target : targets) {
    wanted.add(workload, runtime.tuning(), target);
    if (options.all_choices) add_all_choices(workload, target, wanted);
  }

  Report report{{{"problems", Json::array()}, {"notes", notes}}};
  for (const ProblemRange& range : workload) {
    report.json["problems"].push_back(problem_json(range));
    if (options.dry_run || !options.models.empty()) report.line("{}", describe(range));
  }
  for (const std::string& note : notes) report.line("note: {}", note);
  for (const Target& target : targets) report.json["targets"].push_back(target.arch);

  WarmSummary summary;
  if (options.dry_run) {
    for (const WantedKernel& kernel : wanted.kernels()) {
      summary.cached += find_on_disk(runtime.store(), kernel) ? 1 : 0;
    }
  } else {
    summary = warm(runtime.store(), wanted, jobs_of(options), show_progress);
  }
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;

  report.json.update({{"kernels", wanted.kernels().size()},
                      {"compiled", summary.compiled},
                      {"cached", summary.cached},
                      {"failed", summary.failures.size()},
                      {"failures", Json::array()},
                      {"seconds", took.count()}});
  for (const auto& [kernel, why] : summary.failures) {
    report.json["failures"].push_back(
        {{"kernel", kernel->spec.name}, {"arch", kernel->target.arch}, {"error", why}});
    report.line("FAILED: {} for {}: {}", kernel->spec.name, kernel->target.arch, why);
    report.exit = Exit::failure;
  }
  report.line("{} kernels for {}: {} cached already, {}", wanted.kernels().size(),
              join(targets, ", ", &Target::arch), summary.cached,
              options.dry_run ? format("{} to compile", wanted.kernels().size() - summary.cached)
                              : format("{} compiled, {} failed, in {:.1f} s", summary.compiled,
                                       summary.failures.size(), took.count()));
  if (!options.output.empty() && !options.dry_run) {
    add_manifest(seal_layer(runtime.store().cache().require_writable(), runtime.tuning(), targets),
                 options.output, report);
  }
  return report;
}

}  // namespace kjit::cli
