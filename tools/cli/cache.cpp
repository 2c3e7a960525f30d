#include <unistd.h>

#include <ctime>
#include <map>

#include "core/error.h"
#include "flags.h"
#include "offline/inspect.h"
#include "offline/layer.h"
#include "output.h"

namespace kjit::cli {
namespace {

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
