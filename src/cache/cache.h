// The writable directory and the read-only layers behind it. Trouble with any of them never fails a call.
#pragma once

#include <atomic>

#include "cache/directory.h"
#include "core/log.h"

namespace kjit {

struct CacheSettings {
  std::string directory;  // empty for the default, "none" for no writable directory
  std::vector<std::string> layers;
  uint64_t max_bytes = uint64_t{1} << 30;
};

class Cache {
 public:
  struct Hit {
    Binary binary;
    bool from_layer;
  };
  using Usable = std::function<bool(const Binary&)>;

  Cache(CacheSettings settings, Log log);

  // The installed compiler's entry is preferred. Another's serves from a layer, or from anywhere if
  // `compiler_identity` is empty because none is installed.
  [[nodiscard]] std::optional<Hit> find(const Source& source, const std::string& compiler_identity,
                                        const Usable& usable) const;

  // Runs `work` once no other process is compiling this source, or has kept us waiting too long.
  void while_locked(const Source& source, const std::function<void()>& work);

  // False, after a warning the first time, if the entry could not be kept.
  bool store(const Source& source, const std::string& compiler_identity, const Binary& binary);

  // For tools: creates the writable directory, or throws why nothing can be stored.
  const CacheDirectory& require_writable() const;

  [[nodiscard]] const std::optional<CacheDirectory>& writable() const { return writable_; }
  [[nodiscard]] const std::vector<CacheDirectory>& layers() const { return layers_; }
  [[nodiscard]] const std::string& why_not_writable() const { return why_not_writable_; }

 private:
  [[nodiscard]] std::optional<Hit> read(const CacheDirectory& directory, const Source& source,
                                        const std::string& compiler_identity, const Usable& usable) const;
  bool try_to_write(const std::function<void(const CacheDirectory&)>& action);

  CacheSettings settings_;
  Log log_;
  std::optional<CacheDirectory> writable_;
  std::string why_not_writable_ = "the cache directory is set to \"none\"";
  std::vector<CacheDirectory> layers_;
  std::atomic<bool> warned_{false};
};

}  // namespace kjit
