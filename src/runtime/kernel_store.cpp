#include "runtime/kernel_store.h"

#include <algorithm>
#include <utility>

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

// The caller holds another cell, so it must not wait for this one.
bool KernelStore::is_missing(const Source& source) {
  Cell& cell = cell_of(source);
  const std::unique_lock lock(cell.mutex, std::try_to_lock);
  return lock && !cell.binary &&
         !cache_.find(source, compiler(source.backend).identity(), [](const Binary&) { return true; });
}

KernelStore::Compiled KernelStore::timed_compile(const Compiler& compiler, const Source& source) {
  const TraceRange range("kernjit compile " + source.name);
  const auto start = std::chrono::steady_clock::now();
  return {compiler.compile(source), std::chrono::steady_clock::now() - start};
}

// The other threads only run the compiler, and end before anything is logged. So this thread's scopes cover
// them against fork and exit.
std::shared_ptr<const Binary> KernelStore::compile(const Source& source, std::span<const Source> later) {
  if (source.backend != KJ_BACKEND_HOST && exit_has_overtaken_us()) {
    fail(KJ_ERROR_UNAVAILABLE, "cannot compile {}: the process is exiting", source.name);
  }
  std::vector<std::pair<const Source&, std::future<Compiled>>> jobs;
  for (const Source& other : later) {
    if (other.key != source.key && is_missing(other)) jobs.emplace_back(other, std::future<Compiled>());
  }
  const auto start = std::chrono::steady_clock::now();
  Compiled own;
  try {
    const Compiler& opened = compiler(source.backend).open();
    precede_exit_handlers();
    for (auto& [other, job] : jobs) job = std::async(timed_compile, std::cref(opened), std::cref(other));
    own = timed_compile(opened, source);
    for (const auto& [other, job] : jobs) job.wait();
    precede_exit_handlers();
  } catch (const Error&) {
    counters_.add(&kj_counters::compile_failures);
    throw;
  }
  const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
  counters_.add(&kj_counters::compile_nanoseconds, waited.count());
  std::shared_ptr<const Binary> binary = keep(source, std::move(own));
  for (auto& [other, job] : jobs) keep_for_later(other, std::move(job));
  return binary;
}

std::shared_ptr<const Binary> KernelStore::keep(const Source& source, Compiled compiled) {
  const auto binary = std::make_shared<const Binary>(std::move(compiled.binary));
  counters_.add(&kj_counters::compiles);
  log_(KJ_LOG_INFO, "compiled {} for {} in {} ms", source.name, source.arch,
       compiled.took.count() / 1'000'000);
  for (const std::string& remark : binary->remarks) log_(KJ_LOG_WARN, "{}: {}", binary->compiler, remark);
  cache_.store(source, compiler(source.backend).identity(), *binary);
  return binary;
}

void KernelStore::keep_for_later(const Source& source, std::future<Compiled> job) {
  try {
    std::shared_ptr<const Binary> binary = keep(source, job.get());
    Cell& cell = cell_of(source);
    const std::unique_lock lock(cell.mutex, std::try_to_lock);
    if (!lock || cell.binary) return;  // another call got there first
    cell.binary = std::move(binary);
    cell.compiled_ahead = true;
  } catch (const Error& error) {
    log_(KJ_LOG_DEBUG, "{} will be compiled again in its turn: {}", source.name, error.what());
  }
}

KernelStore::Obtained KernelStore::obtain(const Source& source, bool may_compile,
                                          std::span<const Source> later,
                                          const std::vector<std::string>& refused) {
  const Cache::Usable usable = [&](const Binary& binary) {
    return std::find(refused.begin(), refused.end(), binary.code) == refused.end();
  };
  const BusyScope busy;
  Cell& cell = cell_of(source);
  const std::scoped_lock lock(cell.mutex);
  if (cell.binary && usable(*cell.binary)) {
    if (std::exchange(cell.compiled_ahead, false)) return {cell.binary, true};
    counters_.add(&kj_counters::memory_hits);
    return {cell.binary};
  }

  Obtained obtained{find_cached(source, usable)};
  if (!obtained.binary && may_compile && compiler(source.backend).exists()) {
    cache_.while_locked(source, [&] {
      obtained.binary = find_cached(source, usable);  // the lock's last holder may have just made it
      if (!obtained.binary) obtained = {compile(source, later), true};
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

KernelHandle KernelStore::load(Device& device, const Source& source, bool may_compile,
                               std::span<const Source> later) {
  const BusyScope busy;
  if (KernelHandle kernel = find_loaded(device, source)) return kernel;

  std::vector<std::string> refused;
  while (true) {
    const auto [binary, compiled] = obtain(source, may_compile, later, refused);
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
