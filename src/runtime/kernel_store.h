// From a source to a kernel on a device: through memory, the cache, and last the compiler.
#pragma once

#include <map>

#include "backend/device.h"
#include "runtime/counters.h"
#include "runtime/settings.h"

namespace kjit {

// Threads wait for one another only over the same source, and never over a load.
class KernelStore {
 public:
  KernelStore(const Settings& settings, Counters& counters);

  struct Obtained {
    std::shared_ptr<const Binary> binary;  // null: not cached, and not to be compiled
    bool compiled = false;
  };

  // It compiles only if `may_compile` and a compiler is installed. It passes over the `refused` codes.
  Obtained obtain(const Source& source, bool may_compile, const std::vector<std::string>& refused = {});

  // Null if obtain has no binary. A cached one that the driver refuses is a miss.
  KernelHandle load(Device& device, const Source& source, bool may_compile);

  // Null unless load has given it before, for this device or another with the same parent.
  KernelHandle find_loaded(Device& device, const Source& source);

  InstalledCompiler& compiler(kj_backend backend);
  Cache& cache() { return cache_; }

 private:
  struct Cell {
    std::mutex mutex;  // held while the binary is looked for or made
    std::shared_ptr<const Binary> binary;
  };

  Cell& cell_of(const Source& source);
  std::shared_ptr<const Binary> find_cached(const Source& source, const Cache::Usable& usable);
  std::shared_ptr<const Binary> compile(const Source& source);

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
