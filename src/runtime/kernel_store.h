// From a source to a kernel on a device: through memory, the cache, and last the compiler.
#pragma once

#include <future>
#include <map>

#include "backend/device.h"
#include "runtime/counters.h"
#include "runtime/settings.h"

namespace kjit {

// Threads wait for one another only over the same source and those compiled with it, and never over a load.
class KernelStore {
 public:
  KernelStore(const Settings& settings, Counters& counters);

  struct Obtained {
    std::shared_ptr<const Binary> binary;  // null: not cached, and not to be compiled
    bool compiled = false;
  };

  // It compiles only if `may_compile` and a compiler is installed, and then also whichever are missing of the
  // call's `later` sources, at the same time. It passes over the `refused` codes.
  Obtained obtain(const Source& source, bool may_compile, std::span<const Source> later = {},
                  const std::vector<std::string>& refused = {});

  // Null if obtain has no binary. A cached one that the driver refuses is a miss.
  KernelHandle load(Device& device, const Source& source, bool may_compile,
                    std::span<const Source> later = {});

  // Null unless load has given it before, for this device or another with the same parent.
  KernelHandle find_loaded(Device& device, const Source& source);

  InstalledCompiler& compiler(kj_backend backend);
  Cache& cache() { return cache_; }

 private:
  struct Cell {
    std::mutex mutex;  // held while the binary is looked for or made
    std::shared_ptr<const Binary> binary;
    bool compiled_ahead = false;  // and not yet obtained
  };

  struct Compiled {
    Binary binary;
    std::chrono::nanoseconds took;
  };

  static Compiled timed_compile(const Compiler& compiler, const Source& source);

  Cell& cell_of(const Source& source);
  std::shared_ptr<const Binary> find_cached(const Source& source, const Cache::Usable& usable);
  bool is_missing(const Source& source);
  std::shared_ptr<const Binary> compile(const Source& source, std::span<const Source> later);
  std::shared_ptr<const Binary> keep(const Source& source, Compiled compiled);
  void keep_for_later(const Source& source, std::future<Compiled> job);

  Log log_;
  Counters& counters_;
  Cache cache_;
  InstalledCompiler nvrtc_;
  InstalledCompiler hiprtc_;
  InstalledCompiler cxx_;

  std::mutex mutex_;  // of the two maps
  std::map<std::string, Cell> cells_;
  std::map<std::pair<const Device*, std::string>, KernelHandle> loaded_;
};

}  // namespace kjit
