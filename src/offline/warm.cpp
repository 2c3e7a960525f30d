#include "offline/warm.h"

#include "core/error.h"
#include "offline/process_pool.h"

namespace kjit {

std::optional<Binary> find_on_disk(KernelStore& store, const WantedKernel& kernel,
                                   const Cache::Usable& usable) {
  std::optional<Cache::Hit> hit =
      store.cache().find(kernel.source(), store.compiler(kernel.target.backend).identity(),
                         [&](const Binary& binary) { return !usable || usable(binary); });
  if (!hit) return std::nullopt;
  return std::move(hit->binary);
}

WarmSummary warm(KernelStore& store, const KernelSet& wanted, size_t workers, const Progress& progress) {
  WarmSummary summary;
  std::vector<const WantedKernel*> missing;
  std::vector<const WantedKernel*> stored;
  for (const WantedKernel& kernel : wanted.kernels()) {
    (find_on_disk(store, kernel) ? stored : missing).push_back(&kernel);
  }
  summary.cached = stored.size();
  if (missing.empty()) return summary;

  // Opened here, the compilers are loaded once for all the workers.
  for (const WantedKernel* kernel : missing) {
    store.compiler(kernel->target.backend).open().require_arch(kernel->target.arch);
  }
  store.cache().require_writable();

  const auto compile = [&](size_t job) {
    return store.obtain(missing[job]->source(), true).compiled ? "compiled" : "";
  };
  run_in_processes(missing.size(), {workers}, compile, [&](size_t job, const JobResult& result) {
    if (result.failed) {
      summary.failures.push_back({missing[job], result.text});
    } else {
      ++(result.text.empty() ? summary.cached : summary.compiled);
      stored.push_back(missing[job]);
    }
    progress(stored.size() + summary.failures.size(), wanted.kernels().size());
  });

  // A runtime shrugs at a full disk or an eviction, but here being on disk is the whole point.
  for (const WantedKernel* kernel : stored) {
    if (find_on_disk(store, *kernel)) continue;
    summary.failures.push_back(
        {kernel,
         "it did not stay in the cache: the disk is full, or the cache is past its cap (--output has none)"});
  }
  return summary;
}

}  // namespace kjit
