#include "cache/location.h"
#include "flags.h"
#include "offline/inspect.h"
#include "offline/layer.h"
#include "offline/warm.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

void add_damage(const std::string& path, const std::string& why, Report& report) {
  report.json["damaged"].push_back({{"path", path}, {"why", why}});
  report.line("DAMAGED: {}: {}", path, why);
  report.exit = Exit::failure;
}

void verify_entries(const Options& options, Settings settings, Report& report) {
  if (!options.layers.empty() && options.cache_dir.empty()) settings.cache.directory = "none";
  // A runtime only warns of these, and a mistyped path would pass as a layer with nothing wrong in it.
  for (const std::string& layer : options.layers) {
    if (!is_directory(layer)) {
      add_damage(layer, "it is not a directory", report);
    } else if (is_world_writable(layer)) {
      add_damage(layer, "anyone can write to it, so no runtime would trust it as a layer", report);
    }
  }
  size_t count = 0;
  for (const CacheDirectory& directory : directories_of(Cache(settings.cache, {}))) {
    for (const auto& [file, entry, damage, corrupt] : inspect(directory)) {
      ++count;
      if (!damage.empty()) add_damage(file.path, damage, report);
    }
  }
  report.json["entries"] = count;
  report.line("{} entries: {} damaged", count, report.json["damaged"].size());
}

void warn_of_other_tables(const CacheDirectory& directory, const Tuning& tuning, const Target& target,
                          Report& report) {
  const std::optional<Manifest> manifest = read_manifest(directory);
  if (!manifest) return;
  const auto add_warning = [&](const std::string& text) {
    report.json["warnings"].push_back(text);
    report.line("warning: {}", text);
  };
  if (manifest->version != KERNJIT_VERSION) {
    add_warning(format("{} was warmed by kernjit {}", directory.path(), manifest->version));
  }
  for (const Table* table : tuning.tables_for(target)) {
    if (!manifest->lists(*table)) {
      add_warning(format("{} was not warmed with {} as it is now", directory.path(), table->origin));
    }
  }
}

void verify_coverage(const Options& options, Runtime& runtime, Report& report) {
  const Workload workload = workload_of(options).workload;
  const std::vector<Target> targets = targets_of(options);
  // With --target this need not be the serving node, so only without it is the driver asked.
  const int driver = options.targets.empty() ? driver_version(targets.front().backend) : INT32_MAX;
  KernelSet wanted;
  for (const Target& target : targets) {
    wanted.add(workload, runtime.tuning(), target);
    for (const CacheDirectory& directory : directories_of(runtime.store().cache())) {
      warn_of_other_tables(directory, runtime.tuning(), target, report);
    }
  }

  Json missing = Json::array();
  for (const WantedKernel& kernel : wanted.kernels()) {
    std::string why = runtime.store().cache().layers().empty() ? "it is not cached" : "no layer has it";
    const auto loads_here = [&](const Binary& binary) {
      why = format("it needs a driver of release {}, and this one is {}", release_text(binary.oldest_driver),
                   release_text(driver));
      return binary.oldest_driver <= driver;
    };
    if (find_on_disk(runtime.store(), kernel, loads_here)) continue;
    missing.push_back({{"kernel", kernel.spec.name},
                       {"arch", kernel.target.arch},
                       {"problem", problem_json(kernel.serves)},
                       {"why", why}});
    report.line("MISSING: {} for {} ({}): {}", kernel.spec.name, kernel.target.arch, describe(kernel.serves),
                why);
    report.exit = Exit::failure;
  }
  report.json.update({{"missing", missing}, {"kernels", wanted.kernels().size()}});
  report.line("the workload needs {} kernels for {}: {} missing", wanted.kernels().size(),
              join(targets, ", ", &Target::arch), missing.size());
}

}  // namespace

Report cache_verify_command(const Options& options) {
  const Settings settings = settings_of(options);
  // The machine's own cache does not ship with a layer, and may evict any kernel, so it proves nothing.
  Settings shipped = settings;
  if (!shipped.cache.layers.empty()) shipped.cache.directory = "none";
  Runtime runtime(shipped, all_ops());

  Report report{
      {{"entries", 0}, {"damaged", Json::array()}, {"missing", Json::array()}, {"warnings", Json::array()}}};
  verify_entries(options, settings, report);
  if (!options.files.empty() || !options.models.empty()) verify_coverage(options, runtime, report);
  report.json["passed"] = report.exit == Exit::success;
  return report;
}

}  // namespace kjit::cli
