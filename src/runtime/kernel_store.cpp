#include "runtime/kernel_store.h"

#include <algorithm>

#include "core/error.h"
#include "runtime/busy_scope.h"
#include "runtime/call_scope.h"
#include "runtime/trace_range.h"

namespace kjit {

KernelStore::KernelStore(const Settings& settings, Counters& counters)
    : log_(settings.log),
      counters_(counters),
      cache_(settings.cache, settings.log),
      nvrtc_(KJ_BACKEND_CUDA, settings.nvrtc),
      hiprtc_(KJ_BACKEND_HIP, settings.hiprtc),
      cxx_(KJ_BACKEND_HOST, settings.cxx) {}

InstalledCompiler& KernelStore::compiler(kj_backend backend) {
  if (backend == KJ_BACKEND_CUDA) return nvrtc_;
  return backend == KJ_BACKEND_HIP ? hiprtc_ : cxx_;
}

KernelStore::Cell& KernelStore::cell_of(const Source& source) {
  const std::scoped_lock lock(mutex_);
  return cells_[source.key];
}

std::shared_ptr<const Binary> KernelStore::find_cached(const Source& source, const Cache::Usable& usable) {
  std::optional<Cache::Hit> hit = cache_.find(source, compiler(source.backend).identity(), usable);
  if (!hit) return nullptr;
  counters_.add(hit->from_layer ? &kj_counters::layer_hits : &kj_counters::directory_hits);
  log_(KJ_LOG_DEBUG, "found {} for {} in {}", source.name, source.arch,
       hit->from_layer ? "a layer" : "the cache");
  return std::make_shared<const Binary>(std::move(hit->binary));
}

std::shared_ptr<const Binary> KernelStore::compile(const Source& source) {
  if (source.backend != KJ_BACKEND_HOST && exit_has_overtaken_us()) {
    fail(KJ_ERROR_UNAVAILABLE, "cannot compile {}: the process is exiting", source.name);
  }
  const TraceRange range("kernjit compile " + source.name);
  const auto start = std::chrono::steady_clock::now();
  std::shared_ptr<const Binary> binary;
  try {
    const Compiler& opened = compiler(source.backend).open();
    precede_exit_handlers();
    binary = std::make_shared<const Binary>(opened.compile(source));
    precede_exit_handlers();
  } catch (const Error&) {
    counters_.add(&kj_counters::compile_failures);
    throw;
  }
  const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
  counters_.add(&kj_counters::compiles);
  counters_.add(&kj_counters::compile_nanoseconds, took.count());
  log_(KJ_LOG_INFO, "compiled {} for {} in {} ms", source.name, source.arch, took.count() / 1'000'000);
  for (const std::string& remark : binary->remarks) log_(KJ_LOG_WARN, "{}: {}", binary->compiler, remark);
  cache_.store(source, compiler(source.backend).identity(), *binary);
  return binary;
}

KernelStore::Obtained KernelStore::obtain(const Source& source, bool may_compile,
                                          const std::vector<std::string>& refused) {
  const Cache::Usable usable = [&](const Binary& binary) {
    return std::find(refused.begin(), refused.end(), binary.code) == refused.end();
  };
  const BusyScope busy;
  Cell& cell = cell_of(source);
  const std::scoped_lock lock(cell.mutex);
  if (cell.binary && usable(*cell.binary)) {
    counters_.add(&kj_counters::memory_hits);
    return {cell.binary};
  }

  Obtained obtained{find_cached(source, usable)};
  if (!obtained.binary && may_compile && compiler(source.backend).exists()) {
    cache_.while_locked(source, [&] {
      obtained.binary = find_cached(source, usable);  // the lock's last holder may have just made it
      if (!obtained.binary) obtained = {compile(source), true};
    });
  }
  cell.binary = obtained.binary;
  return obtained;
}

KernelHandle KernelStore::find_loaded(Device& device, const Source& source) {
  const BusyScope busy;
  const std::scoped_lock lock(mutex_);
  const auto found = loaded_.find({&device.parent(), source.key});
  return found == loaded_.end() ? nullptr : found->second;
}

KernelHandle KernelStore::load(Device& device, const Source& source, bool may_compile) {
  const BusyScope busy;
  if (KernelHandle kernel = find_loaded(device, source)) return kernel;

  std::vector<std::string> refused;
  while (true) {
    const auto [binary, compiled] = obtain(source, may_compile, refused);
    if (!binary) return nullptr;
    try {
      const TraceRange range("kernjit load " + source.name);
      KernelHandle kernel = device.parent().load(binary->code, source.name, source.shared_bytes);
      precede_exit_handlers();
      const std::scoped_lock lock(mutex_);
      const auto [loaded, added] = loaded_.emplace(std::pair(&device.parent(), source.key), kernel);
      if (added) counters_.add(&kj_counters::loaded_kernels);
      return loaded->second;
    } catch (const Error& error) {
      std::string why = format("{} (compiled by {}", error.what(), binary->compiler);
      if (const int driver = driver_version(source.backend); binary->oldest_driver > driver) {
        why += format(
            ", which needs a driver of release {} or later, and this one is {}; update the driver, or use a "
            "compiler of release {}",
            binary->oldest_driver / 1000, release_text(driver), driver / 1000);
      }
      if (compiled) fail(error.status(), "{})", why);
      log_(KJ_LOG_WARN, "passing over a cached kernel: {})", why);
      refused.push_back(binary->code);
    }
  }
}

}  // namespace kjit
