#include "backend/cuda/cuda_driver.h"

#include "backend/search.h"
#include "backend/shared_library.h"

namespace kjit::cuda {

CudaDriver::CudaDriver() {
  constexpr int kOldestRelease = 12000;
  const std::string path = gpu::installed_driver([] { return locate_library({"libcuda.so.1"}, {}); });
  const SharedLibrary library = gpu::load_driver(path, "/dev/nvidiactl");
  // Every release has these, so an old one is refused by its version and not by a call that it lacks.
  library.bind(init, "cuInit");
  library.bind(get_version, "cuDriverGetVersion");
  library.bind(get_error_name, "cuGetErrorName");
  library.bind(device_count, "cuDeviceGetCount");

  const int status = init(0);
  if (status == kErrorStubLibrary) throw NoDevice(format("{} is the toolkit's stub, not a driver", path));
  if (status == gpu::kErrorNoDevice) throw NoDevice(format("the driver says {}", error_name(status)));
  if (get_version(&version) == 0 && version < kOldestRelease) {
    fail(KJ_ERROR_UNAVAILABLE, "it supports CUDA {}, and kernjit needs CUDA {} (driver 525) or later",
         release_text(version), release_text(kOldestRelease));
  }
  check(status, status == kErrorNotInitialized ? "start CUDA (a process forked after CUDA began cannot)"
                                               : "start CUDA");
  check(device_count(&devices), "count devices");
  if (devices == 0) throw NoDevice("CUDA counts no devices");

  KJ_GPU_DRIVER_CALLS(KJ_BIND_CUDA_CALL)
  KJ_CUDA_DRIVER_CALLS(KJ_BIND_CUDA_CALL)
  if (has_green_contexts()) {
    KJ_CUDA_GREEN_CALLS(KJ_BIND_CUDA_CALL)
  }
  primary_handles = std::vector<std::atomic<void*>>(devices);
}

std::string CudaDriver::error_name(int status) const {
  const char* name = nullptr;
  return get_error_name(status, &name) == 0 ? name : format("error {}", status);
}

bool CudaDriver::is_green(void* stream) const {
  void* green = nullptr;
  return has_green_contexts() && green_context(stream, &green) == 0 && green != nullptr;
}

Target CudaDriver::target_of(int device) const {
  int major = 0;
  int minor = 0;
  std::array<char, 256> gpu{};
  check(get_attribute(&major, kAttributeCapabilityMajor, device), "query the device");
  check(get_attribute(&minor, kAttributeCapabilityMinor, device), "query the device");
  check(get_name(gpu.data(), gpu.size() - 1, device), "query the device");
  Target target = parse_target(format("sm_{}{}", major, minor));
  target.gpu = gpu.data();
  check(get_attribute(&target.multiprocessors, kAttributeMultiprocessors, device), "query the device");
  return target;
}

}  // namespace kjit::cuda
