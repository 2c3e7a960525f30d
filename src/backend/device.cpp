#include "backend/device.h"

#include "backend/backend.h"
#include "core/error.h"

namespace kjit {
namespace {

// A driver that is there but unusable is an error: the host would follow its device pointers and crash.
kj_backend default_backend() {
  static const kj_backend found = [] {
    for (const kj_backend backend : {KJ_BACKEND_CUDA, KJ_BACKEND_HIP}) {
      try {
        if (device_count(backend) > 0) return backend;
      } catch (const NoDevice&) {  // NOLINT(bugprone-empty-catch): asking for this back end by name tells why
      }
    }
    return kj_backend{KJ_BACKEND_HOST};
  }();
  return found;
}

}  // namespace

const Backend& backend_of(kj_backend backend) {
  switch (backend) {
    case KJ_BACKEND_CUDA: return kCudaBackend;
    case KJ_BACKEND_HIP: return kHipBackend;
    case KJ_BACKEND_HOST: return kHostBackend;
    case KJ_BACKEND_DEFAULT: return backend_of(default_backend());
    default: refuse("device: back end {} is not KJ_BACKEND_DEFAULT, _CUDA, _HIP or _HOST", backend);
  }
}

[[gnu::hot]] Device& find_device(kj_device id, void* stream) {
  const Backend& backend = backend_of(id.backend);
  if (id.index != KJ_CURRENT_DEVICE && (id.index < 0 || id.index >= backend.device_count())) {
    fail(id.index < 0 ? KJ_ERROR_INVALID : KJ_ERROR_UNAVAILABLE,
         "device: there is no {}:{}; the indices are 0 to {}", backend_name(id.backend), id.index,
         backend.device_count() - 1);
  }
  return backend.device(id.index, stream);
}

int device_count(kj_backend backend) { return backend_of(backend).device_count(); }
int driver_version(kj_backend backend) { return backend_of(backend).driver_version(); }

std::string release_text(int version) { return format("{}.{}", version / 1000, version % 1000 / 10); }

std::string Device::name() const { return format("{}:{}", backend_name(target_.backend), index_); }

KernelHandle Device::load(std::string_view binary, const std::string& entry_point, int64_t shared_bytes) {
  {
    const std::scoped_lock lock(loaded_mutex_);
    if (const auto found = loaded_.find(binary); found != loaded_.end()) return found->second.kernel;
  }
  auto image = std::make_unique<const std::string>(binary);
  const std::string_view kept = *image;
  KernelHandle kernel = load_new(kept, entry_point);
  if (shared_bytes != 0) allow_shared(kernel, shared_bytes);
  const std::scoped_lock lock(loaded_mutex_);
  loaded_.emplace(kept, Loaded{std::move(image), kernel});
  return kernel;
}

}  // namespace kjit
