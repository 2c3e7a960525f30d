// A cache directory made for shipping. Its manifest, kernjit.layer.json, says what it was warmed for:
//
//   {"format": 1, "kernjit": "0.1.0",
//    "targets": [{"arch": "sm_90", "compiler": "NVRTC 13.0", "oldest_driver": 13000}],
//    "tables": [{"name": "built-in sm_90.json", "digest": "..."}]}
//
// A runtime never reads it: the entries alone decide what hits. Readers skip keys that they do not know.
#pragma once

#include "cache/directory.h"
#include "heuristics/tuning.h"

namespace kjit {

struct Manifest {
  struct Compiled {
    std::string arch;
    std::string compiler;
    int oldest_driver;

    auto operator<=>(const Compiled&) const = default;
  };
  struct UsedTable {
    std::string name;
    std::string digest;
  };

  std::string version;
  std::vector<Compiled> targets;
  std::vector<UsedTable> tables;

  [[nodiscard]] bool lists(const Table& table) const;
};

std::string manifest_path(const CacheDirectory& directory);
std::optional<Manifest> read_manifest(const CacheDirectory& directory);
Json manifest_json(const Manifest& manifest);

// Adds these targets' tables to the manifest, and makes the cache's own files readable by everyone.
Manifest seal_layer(const CacheDirectory& directory, const Tuning& tuning,
                    const std::vector<Target>& targets);

}  // namespace kjit
