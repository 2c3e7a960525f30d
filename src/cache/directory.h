// A directory of entries. Nothing in it names its own path, so it can be moved or copied.
//
//   ab/<key, starting with ab>/<compiler identity>.kjit    an entry; its time is that of its last use
//   kernjit.locks    empty; each key locks one byte of it while it compiles
//   kernjit.usage    one byte for each KiB stored, so that a write learns the total without a scan
//
// Files of any other name are never touched.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "cache/entry.h"
#include "core/file_lock.h"

namespace kjit {

inline constexpr uint64_t kUncapped = UINT64_MAX;

struct StoredFile {
  std::string path;
  uint64_t bytes;
  std::chrono::system_clock::time_point last_used;
  bool partial;  // still being written, or left by a writer that was killed
};

struct Removed {
  uint64_t files = 0;
  uint64_t bytes = 0;

  void operator+=(const Removed& other) {
    files += other.files;
    bytes += other.bytes;
  }
};

class CacheDirectory {
 public:
  explicit CacheDirectory(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(const std::string& key, const std::string& compiler_identity) const;

  [[nodiscard]] std::vector<std::string> bookkeeping_files() const;

  // The compilers that have an entry for `key` here.
  [[nodiscard]] std::vector<std::string> compilers_of(const std::string& key) const;

  // Stores the entry, then evicts if that took the directory past `max_bytes`.
  void write(const Entry& entry, uint64_t max_bytes) const;

  // Held while compiling `key`, to spare other processes the same work.
  [[nodiscard]] FileLock lock(const std::string& key, std::chrono::milliseconds patience) const;

  // Makes the next lookup of `key` see an entry that another machine has written since the last.
  void revalidate(const std::string& key) const;

  [[nodiscard]] std::vector<StoredFile> scan() const;
  // Removes abandoned partial files, then the least recently used entries until `max_bytes` remain.
  Removed prune(uint64_t max_bytes) const;

  // Reads an entry, and refuses one that is damaged or is not where its key and compiler put it.
  [[nodiscard]] Entry read(const std::string& file) const;
  // False if the file was gone already.
  static bool remove(const std::string& file);

 private:
  std::string path_;
};

}  // namespace kjit
