// Compiles a set of kernels into the writable cache, with no device.
#pragma once

#include "offline/kernel_set.h"
#include "runtime/kernel_store.h"

namespace kjit {

struct WarmSummary {
  struct Failure {
    const WantedKernel* kernel;
    std::string why;
  };
  size_t compiled = 0;
  size_t cached = 0;  // there already
  std::vector<Failure> failures;
};

using Progress = std::function<void(size_t done, size_t total)>;

// Throws before it starts if a compiler that it needs is missing or lacks an arch, or if nothing can be
// stored. After that, a kernel that fails is reported and the rest go on.
WarmSummary warm(KernelStore& store, const KernelSet& wanted, size_t workers, const Progress& progress);

// What a runtime with this store's settings would find on disk.
std::optional<Binary> find_on_disk(KernelStore& store, const WantedKernel& kernel,
                                   const Cache::Usable& usable = {});

}  // namespace kjit
