#include "offline/layer.h"

#include <sys/stat.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"

namespace kjit {
namespace {

constexpr int64_t kManifestFormat = 1;
constexpr std::chrono::seconds kManifestLockPatience{60};

void open_to_all(const std::string& path) {
  const mode_t wanted = is_directory(path) ? 0555 : 0444;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || (status.st_mode & wanted) == wanted) return;
  if (chmod(path.c_str(), status.st_mode | wanted) != 0) fail_on_path("change the permissions of", path);
}

}  // namespace

bool Manifest::lists(const Table& table) const {
  return std::any_of(tables.begin(), tables.end(),
                     [&](const UsedTable& used) { return used.digest == table.digest; });
}

std::string manifest_path(const CacheDirectory& directory) {
  return directory.path() + "/kernjit.layer.json";
}

std::optional<Manifest> read_manifest(const CacheDirectory& directory) {
  if (!is_file(manifest_path(directory))) return std::nullopt;
  const JsonNode root = JsonNode::read(manifest_path(directory));
  root.require_format(kManifestFormat);
  Manifest manifest{root.at("kernjit").string(), {}, {}};
  for (const JsonNode& target : root.at("targets").elements()) {
    manifest.targets.push_back({target.at("arch").string(), target.at("compiler").string(),
                                static_cast<int>(target.at("oldest_driver").integer(0, INT32_MAX))});
  }
  for (const JsonNode& table : root.at("tables").elements()) {
    manifest.tables.push_back({table.at("name").string(), table.at("digest").string()});
  }
  return manifest;
}

Json manifest_json(const Manifest& manifest) {
  Json json{{"format", kManifestFormat},
            {"kernjit", manifest.version},
            {"targets", Json::array()},
            {"tables", Json::array()}};
  for (const Manifest::Compiled& target : manifest.targets) {
    json["targets"].push_back(
        {{"arch", target.arch}, {"compiler", target.compiler}, {"oldest_driver", target.oldest_driver}});
  }
  for (const Manifest::UsedTable& table : manifest.tables) {
    json["tables"].push_back({{"name", table.name}, {"digest", table.digest}});
  }
  return json;
}

Manifest seal_layer(const CacheDirectory& directory, const Tuning& tuning,
                    const std::vector<Target>& targets) {
  make_directories(directory.path(), 0755);
  const FileLock lock = directory.lock(std::string(7, '0'), kManifestLockPatience);
  Manifest manifest = read_manifest(directory).value_or(Manifest{});
  manifest.version = KERNJIT_VERSION;
  for (const Target& target : targets) {
    for (const Table* table : tuning.tables_for(target)) {
      if (!manifest.lists(*table)) {
        manifest.tables.push_back({std::filesystem::path(table->origin).filename(), table->digest});
      }
    }
  }

  std::set<Manifest::Compiled> compiled;
  for (const StoredFile& file : directory.scan()) {
    for (const std::string& path : {file.path, parent_of(file.path), parent_of(parent_of(file.path))}) {
      open_to_all(path);
    }
    try {
      const Entry entry = directory.read(file.path);
      compiled.insert({entry.arch, entry.binary.compiler, entry.binary.oldest_driver});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `cache verify` reports damage
    }
  }
  manifest.targets.assign(compiled.begin(), compiled.end());
  replace_file(manifest_path(directory), to_text(manifest_json(manifest)), 0664);
  for (const std::string& name : {directory.path(), manifest_path(directory)}) open_to_all(name);
  for (const std::string& name : directory.bookkeeping_files()) open_to_all(name);
  return manifest;
}

}  // namespace kjit
