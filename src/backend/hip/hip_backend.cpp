// AMD GPUs through the HIP runtime of ROCm 6 or 7.
#include <atomic>

#include "backend/backend.h"
#include "backend/gpu/gpu_device.h"
#include "backend/hip/api.h"
#include "backend/hip/hiprtc.h"
#include "backend/shared_library.h"

namespace kjit::hip {
namespace {

constexpr int kOldestRocm = 6000;

struct HipRuntime final : gpu::Driver {
  KJ_HIP_RUNTIME_CALLS(KJ_DECLARE_CALL)
  const char* (*get_error_name)(int) = nullptr;
  mutable std::vector<std::atomic<Device*>> known_devices;

  HipRuntime() {
    // ROCm 5 is looked for to be refused. Only the first calls here are ones that it has.
    const std::string path = gpu::installed_driver(
        [] { return locate_rocm_library({"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"}); });
    const SharedLibrary library = gpu::load_driver(path, "/dev/kfd");
    library.bind(get_error_name, "hipGetErrorName");
    library.bind(take_last_error, "hipGetLastError");
    library.bind(device_count, "hipGetDeviceCount");
    library.bind(get_version, "hipRuntimeGetVersion");

    const int status = device_count(&devices);
    ignore(status);
    if (status == gpu::kErrorNoDevice)
      throw NoDevice(format("cannot count devices: the driver says {}", error_name(status)));
    check(status, "count devices");
    if (devices == 0) throw NoDevice("HIP counts no devices");
    int release = 0;  // 10^7 * major + 10^5 * minor + patch; with no device it would stay 0
    check(get_version(&release), "read the runtime's version");
    version = release / 10'000'000 * 1000 + release / 100'000 % 100 * 10;
    if (version < kOldestRocm) {
      fail(KJ_ERROR_UNAVAILABLE, "{} is of ROCm {}, and kernjit needs ROCm {} or later", path,
           release_text(version), release_text(kOldestRocm));
    }
    KJ_GPU_DRIVER_CALLS(KJ_BIND_HIP_CALL)
    KJ_HIP_RUNTIME_CALLS(KJ_BIND_HIP_CALL)
    known_devices = std::vector<std::atomic<Device*>>(devices);
  }

  [[nodiscard]] std::string error_name(int status) const override { return get_error_name(status); }
  void clear_last_error() const override { take_last_error(); }

  [[nodiscard]] Target target_of(int device) const {
    DeviceProperties properties{};
    check(get_properties(&properties, device), "query the device");
    Target target = parse_target(properties.arch_name.data());
    target.gpu = properties.name.data();
    target.multiprocessors = properties.multiprocessors;
    return target;
  }
};

const HipRuntime& hip() { return gpu::opened<HipRuntime>("hip"); }

class HipDevice final : public gpu::GpuDevice {
 public:
  explicit HipDevice(int index) : GpuDevice(hip(), hip().target_of(index), index) {}

  // HIP documents only the packed form of a module kernel's parameters.
  void launch(KernelHandle kernel, const Launch& launch, void* stream) override {
    size_t size = launch.args_size;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    std::array<void*, 5> extra{reinterpret_cast<void*>(kLaunchBufferPointer), const_cast<void*>(launch.args),
                               reinterpret_cast<void*>(kLaunchBufferSize), &size,
                               reinterpret_cast<void*>(kLaunchEnd)};
    // NOLINTEND(performance-no-int-to-ptr)
    Launch own = launch;
    own.shared_bytes = 0;  // all of it is part of the binary
    launch_with(kernel, own, stream, nullptr, extra.data());
  }

 private:
  std::optional<Previous> make_current() override {
    int current = 0;
    api_.check(api_.get_device(&current), "find the current device");
    if (current == id().index) return std::nullopt;
    api_.check(api_.set_device(id().index), "switch to the device");
    return current;
  }

  void restore(Previous previous) noexcept override {
    api_.ignore(api_.set_device(static_cast<int>(previous)));
  }

  const HipRuntime& api_ = hip();
};

Device& device_at(int index, void* /*stream*/) {
  const HipRuntime& api = hip();
  if (index == KJ_CURRENT_DEVICE) api.check(api.get_device(&index), "find the current device");
  Device* known = api.known_devices.at(index).load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto added = std::make_unique<HipDevice>(index);
  return api.known_devices[index].compare_exchange_strong(known, added.get()) ? *added.release() : *known;
}

}  // namespace
}  // namespace kjit::hip

namespace kjit {

const Backend kHipBackend{
    .device_count = [] { return hip::hip().devices; },
    .driver_version = [] { return hip::hip().version; },
    .device = hip::device_at,
    .compiler_name = "hipRTC",
    .compiler_variable = "KERNJIT_HIPRTC",
    .locate_compiler = hip::locate_hiprtc,
    .open_compiler = hip::open_hiprtc,
};

}  // namespace kjit
