#include <unistd.h>

#include <ctime>
#include <map>

#include "core/error.h"
#include "flags.h"
#include "offline/layer.h"
#include "offline/warm.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

struct Inspected {
  StoredFile file;
  Entry entry;           // without its code
  std::string damage;    // empty if it is whole
  bool corrupt = false;  // for every reader: not just unreadable to this user or this release
};

std::vector<Inspected> inspect(const CacheDirectory& directory) {
  std::vector<Inspected> all;
  for (const StoredFile& file : directory.scan()) {
    if (file.partial) continue;
    try {
      all.push_back({file, directory.read(file.path), ""});
      std::string().swap(all.back().entry.binary.code);
    } catch (const Error& error) {
      if (is_file(file.path)) {
        all.push_back({file,
                       {},
                       error.what(),
                       error.status() == KJ_ERROR_INVALID});  // otherwise it has just been evicted
      }
    }
  }
  return all;
}

std::vector<CacheDirectory> directories_of(const Cache& cache) {
  std::vector<CacheDirectory> directories = cache.layers();
  if (const auto& writable = cache.writable()) directories.insert(directories.begin(), *writable);
  return directories;
}

CacheDirectory writable_of(const Settings& settings) {
  const Cache cache(settings.cache, settings.log);
  const std::optional<CacheDirectory>& writable = cache.writable();
  if (!writable) refuse("there is no writable cache: {}", cache.why_not_writable());
  return *writable;
}

std::string time_text(std::chrono::system_clock::time_point when) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(when);
  std::tm parts{};
  std::array<char, 32> text{};
  if (gmtime_r(&seconds, &parts) != nullptr) std::strftime(text.data(), text.size(), "%FT%TZ", &parts);
  return text.data();
}

Report removal_report(const CacheDirectory& directory, Removed removed) {
  Report report{
      {{"directory", directory.path()}, {"removed", removed.files}, {"removed_bytes", removed.bytes}}};
  report.line("removed {} files, {}, from {}", removed.files, format_byte_size(removed.bytes),
              directory.path());
  return report;
}

void warn_of_other_tables(const CacheDirectory& directory, const Tuning& tuning, const Target& target,
                          Report& report) {
  const std::optional<Manifest> manifest = read_manifest(directory);
  if (!manifest) return;
  const auto warn = [&](const std::string& text) {
    report.json["warnings"].push_back(text);
    report.line("warning: {}", text);
  };
  if (manifest->version != KERNJIT_VERSION) {
    warn(format("{} was warmed by kernjit {}", directory.path(), manifest->version));
  }
  for (const Table* table : tuning.tables_for(target)) {
    if (!manifest->lists(*table)) {
      warn(format("{} was not warmed with {} as it is now", directory.path(), table->origin));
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

  Json& missing = report.json["missing"];
  for (const WantedKernel& kernel : wanted.kernels()) {
    std::string why = "it is not cached";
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
  report.json["kernels"] = wanted.kernels().size();
  report.line("the workload needs {} kernels for {}: {} missing", wanted.kernels().size(),
              join(targets, ", ", &Target::arch), missing.size());
}

}  // namespace

Report cache_list_command(const Options& options) {
  const Settings settings = settings_of(options);
  Report report{{{"entries", Json::array()}}};
  for (const CacheDirectory& directory : directories_of(Cache(settings.cache, settings.log))) {
    std::vector<std::vector<std::string>> rows{{"kernel", "arch", "size", "last used", "key", "compiler"}};
    for (const auto& [file, entry, damage, corrupt] : inspect(directory)) {
      Json json{{"path", file.path}, {"bytes", file.bytes}, {"last_used", time_text(file.last_used)}};
      json.update(damage.empty() ? Json{{"kernel", entry.name},
                                        {"arch", entry.arch},
                                        {"key", entry.key},
                                        {"compiler", entry.binary.compiler},
                                        {"oldest_driver", entry.binary.oldest_driver}}
                                 : Json{{"damage", damage}});
      report.json["entries"].push_back(json);
      rows.push_back({damage.empty() ? entry.name : "(damaged)", entry.arch, format_byte_size(file.bytes),
                      time_text(file.last_used), entry.key.substr(0, 12),
                      damage.empty() ? entry.binary.compiler : file.path});
    }
    report.line("{}: {} entries", directory.path(), rows.size() - 1);
    if (rows.size() > 1) report.text += table_text(rows);
  }
  return report;
}

Report cache_stats_command(const Options& options) {
  const Settings settings = settings_of(options);
  const Cache cache(settings.cache, settings.log);
  const uint64_t cap = settings.cache.max_bytes;
  Report report{{{"entries", 0},
                 {"bytes", 0},
                 {"max_bytes", cap == kUncapped ? Json() : Json(cap)},
                 {"directories", Json::array()}}};
  size_t all_entries = 0;
  uint64_t all_bytes = 0;
  bool writable = cache.writable().has_value();
  for (const CacheDirectory& directory : directories_of(cache)) {
    const std::vector<Inspected> entries = inspect(directory);
    std::map<std::string, size_t> by_arch;
    uint64_t bytes = 0;
    for (const auto& [file, entry, damage, corrupt] : entries) {
      ++by_arch[damage.empty() ? entry.arch : "damaged"];
      bytes += file.bytes;
    }
    Json json{{"path", directory.path()},
              {"writable", writable},
              {"entries", entries.size()},
              {"bytes", bytes},
              {"by_arch", by_arch}};
    if (const std::optional<Manifest> manifest = read_manifest(directory)) {
      json["layer"] = manifest_json(*manifest);
    }
    report.json["directories"].push_back(json);
    report.line("{}: {} entries, {}{}", directory.path(), entries.size(), format_byte_size(bytes),
                !writable          ? ", read-only"
                : cap == kUncapped ? ", no cap"
                                   : " of " + format_byte_size(cap));
    for (const auto& [arch, count] : by_arch) report.line("  {}: {}", arch, count);
    all_entries += entries.size();
    all_bytes += bytes;
    writable = false;
  }
  report.json.update({{"entries", all_entries}, {"bytes", all_bytes}});
  return report;
}

Report cache_verify_command(const Options& options) {
  Runtime runtime(settings_of(options), all_ops());
  Report report{
      {{"entries", 0}, {"damaged", Json::array()}, {"missing", Json::array()}, {"warnings", Json::array()}}};
  size_t count = 0;
  for (const CacheDirectory& directory : directories_of(runtime.store().cache())) {
    for (const auto& [file, entry, damage, corrupt] : inspect(directory)) {
      ++count;
      if (damage.empty()) continue;
      report.json["damaged"].push_back({{"path", file.path}, {"why", damage}});
      report.line("DAMAGED: {}: {}", file.path, damage);
      report.exit = Exit::failure;
    }
  }
  report.json["entries"] = count;
  report.line("{} entries: {} damaged", count, report.json["damaged"].size());
  if (!options.files.empty() || !options.models.empty()) verify_coverage(options, runtime, report);
  report.json["passed"] = report.exit == Exit::success;
  return report;
}

Report cache_prune_command(const Options& options) {
  const Settings settings = settings_of(options);
  const uint64_t cap =
      options.max_size.empty() ? settings.cache.max_bytes : parse_cache_cap("--max-size", options.max_size);
  const CacheDirectory directory = writable_of(settings);
  Removed removed;
  for (const auto& [file, entry, damage, corrupt] : inspect(directory)) {
    if (corrupt && CacheDirectory::remove(file.path)) removed += {1, file.bytes};
  }
  removed += directory.prune(cap);
  return removal_report(directory, removed);
}

Report cache_clear_command(const Options& options) {
  const CacheDirectory directory = writable_of(settings_of(options));
  const Removed removed = directory.prune(0);
  if (is_file(manifest_path(directory))) unlink(manifest_path(directory).c_str());
  return removal_report(directory, removed);
}

}  // namespace kjit::cli
