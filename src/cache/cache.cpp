#include "cache/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/location.h"
#include "core/error.h"

namespace kjit {
namespace {

// Longer than a compile, so only a stopped or stuck process outlasts it. That costs a second compile.
constexpr std::chrono::seconds kCompileLockPatience{20};

}  // namespace

Cache::Cache(CacheSettings settings, Log log) : settings_(std::move(settings)), log_(log) {
  try {
    if (settings_.directory != "none") writable_.emplace(choose_cache_directory(settings_.directory));
  } catch (const Error& error) {
    why_not_writable_ = error.what();
  }
  for (const std::string& layer : settings_.layers) {
    if (is_world_writable(layer)) {
      log_(KJ_LOG_WARN, "ignoring the cache layer {}: anyone can write to it, and entries are code", layer);
      continue;
    }
    if (!is_directory(layer)) log_(KJ_LOG_WARN, "the cache layer {} is not a directory", layer);
    layers_.emplace_back(layer);
  }
}

std::optional<Cache::Hit> Cache::read(const CacheDirectory& directory, const Source& source,
                                      const std::string& compiler_identity, const Usable& usable) const {
  const std::string file = directory.path_of(source.key, compiler_identity);
  if (!is_file(file)) return std::nullopt;
  try {
    Entry entry = directory.read(file);
    if (!entry.is_for(source)) refuse("it was made from another spec");
    if (!usable(entry.binary)) return std::nullopt;
    const bool from_layer = !writable_ || &directory != &*writable_;
    if (!from_layer) utimensat(AT_FDCWD, file.c_str(), nullptr, 0);  // for eviction
    return Hit{std::move(entry.binary), from_layer};
  } catch (const Error& error) {
    log_(KJ_LOG_INFO, "ignoring {}: {}", file, error.what());
    return std::nullopt;
  }
}

std::optional<Cache::Hit> Cache::find(const Source& source, const std::string& compiler_identity,
                                      const Usable& usable) const {
  std::vector<const CacheDirectory*> directories;
  if (writable_) directories.push_back(&*writable_);
  for (const CacheDirectory& layer : layers_) directories.push_back(&layer);

  if (!compiler_identity.empty()) {
    for (const CacheDirectory* directory : directories) {
      if (auto hit = read(*directory, source, compiler_identity, usable)) return hit;
    }
    if (writable_) directories.erase(directories.begin());
  }
  for (const CacheDirectory* directory : directories) {
    for (const std::string& other : directory->compilers_of(source.key)) {
      if (auto hit = read(*directory, source, other, usable)) return hit;
    }
  }
  return std::nullopt;
}

const CacheDirectory& Cache::require_writable() const {
  if (!writable_) throw Error(KJ_ERROR_SYSTEM, why_not_writable_);
  create_cache_directory(settings_.directory, writable_->path());
  if (faccessat(AT_FDCWD, writable_->path().c_str(), W_OK | X_OK, AT_EACCESS) != 0) {
    fail_on_path("write to", writable_->path());
  }
  return *writable_;
}

bool Cache::try_to_write(const std::function<void(const CacheDirectory&)>& action) {
  if (settings_.directory == "none") return false;
  try {
    action(require_writable());
    return true;
  } catch (const Error& error) {
    if (!warned_.exchange(true)) {
      log_(KJ_LOG_WARN, "compiled kernels stay in memory, and the next process compiles them again: {}",
           error.what());
    }
    return false;
  }
}

void Cache::while_locked(const Source& source, const std::function<void()>& work) {
  if (!try_to_write([](const CacheDirectory&) {}) || !writable_) return work();
  const FileLock lock = writable_->lock(source.key, kCompileLockPatience);
  if (lock.timed_out()) log_(KJ_LOG_INFO, "another process is taking too long over {}", source.name);
  writable_->revalidate(source.key);
  work();
}

bool Cache::store(const Source& source, const std::string& compiler_identity, const Binary& binary) {
  return try_to_write([&](const CacheDirectory& directory) {
    directory.write({source.key, source.name, source.arch, source.spec, compiler_identity, binary},
                    settings_.max_bytes);
  });
}

}  // namespace kjit
