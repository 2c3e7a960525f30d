// NVIDIA GPUs through the driver API. A device here is a context, since a loaded kernel belongs to one.
#include <array>
#include <atomic>

#include "backend/backend.h"
#include "backend/cuda/api.h"
#include "backend/cuda/nvrtc.h"
#include "backend/gpu/gpu_device.h"
#include "backend/search.h"
#include "backend/shared_library.h"

namespace kjit::cuda {
namespace {

struct CudaDriver final : gpu::Driver {
  KJ_CUDA_DRIVER_CALLS(KJ_DECLARE_CALL)
  mutable std::vector<std::atomic<void*>> primary_handles;  // by device

  CudaDriver() {
    const SharedLibrary library(locate_library({"libcuda.so.1"}, {}));
    KJ_GPU_DRIVER_CALLS(KJ_BIND_CUDA_CALL)
    KJ_CUDA_DRIVER_CALLS(KJ_BIND_CUDA_CALL)
    check(init(0), "start CUDA");
    check(device_count(&devices), "count devices");
    check(get_version(&version), "read the driver's version");
    primary_handles = std::vector<std::atomic<void*>>(devices);
  }

  [[nodiscard]] std::string error_name(int status) const override {
    const char* name = nullptr;
    return get_error_name(status, &name) == 0 ? name : format("error {}", status);
  }

  [[nodiscard]] Target target_of(int device) const {
    int major = 0;
    int minor = 0;
    std::array<char, 256> card{};
    check(get_attribute(&major, kAttributeCapabilityMajor, device), "query the device");
    check(get_attribute(&minor, kAttributeCapabilityMinor, device), "query the device");
    check(get_name(card.data(), card.size() - 1, device), "query the device");
    Target target = parse_target(format("sm_{}{}", major, minor));
    target.card = card.data();
    check(get_attribute(&target.multiprocessors, kAttributeMultiprocessors, device), "query the device");
    return target;
  }
};

const CudaDriver& cuda() { return gpu::opened<CudaDriver>("cuda"); }

class Context final : public gpu::GpuDevice {
 public:
  Context(void* handle, unsigned long long unique_id, int index, Context* older)
      : GpuDevice(cuda(), cuda().target_of(index), index),
        handle(handle),
        unique_id(unique_id),
        older(older) {}

  [[gnu::hot]] void launch(KernelHandle kernel, const Launch& launch, void* stream) override {
    for (const TileMapping& mapping : launch.mappings) encode(mapping);
    void* parameter = const_cast<void*>(launch.args);
    if (!launch.dependent || !has_dependent_launch_) {
      return launch_with(kernel, launch, stream, &parameter, nullptr);
    }
    const LaunchAttribute dependent{kLaunchProgrammaticSerialization, 1, {}};
    const LaunchConfig config{{launch.blocks[0], launch.blocks[1], 1},
                              {launch.threads, 1, 1},
                              launch.shared_bytes,
                              stream,
                              &dependent,
                              1};
    const Current current(*this);
    api_.check(api_.launch_with_attributes(&config, kernel, &parameter, nullptr), "launch a kernel");
  }

  void* const handle;
  // A destroyed context's handle is reused, and a reset primary context keeps its own. The id is never
  // reused.
  const unsigned long long unique_id;
  Context* const older;

 private:
  void allow_shared(KernelHandle kernel, int64_t bytes) override {
    const Current current(*this);
    api_.check(api_.set_kernel_attribute(kernel, kKernelMaxDynamicShared, static_cast<int>(bytes)),
               format("give a kernel {} bytes of shared memory", bytes));
  }

  void encode(const TileMapping& mapping) {
    std::array<uint64_t, 4> extents{};
    std::array<uint64_t, 3> strides{};
    std::array<unsigned, 4> box{};
    std::array<unsigned, 4> steps{};
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      extents[axis] = mapping.extents[axis];
      steps[axis] = mapping.steps[axis];
      box[axis] = mapping.box[axis] * steps[axis];
      if (axis > 0) strides[axis - 1] = mapping.strides[axis - 1] * mapping.element_size;
    }
    const Current current(*this);
    api_.check(
        api_.encode_tile_map(mapping.map, mapping.element_size == 2 ? kTileMapOf16Bits : kTileMapOfTf32,
                             extents.size(), const_cast<void*>(mapping.data), extents.data(), strides.data(),
                             box.data(), steps.data(), 0, kTileMapSwizzle128, kTileMapPromote128, 0),
        "describe a tensor to the copy engine");
  }

  [[gnu::hot]] std::optional<Previous> make_current() override {
    void* current = nullptr;
    if (api_.current_context(&current) == 0 && current == handle) return std::nullopt;
    api_.check(api_.push_context(handle), "switch to the device's context");
    return Previous{};
  }

  void restore(Previous /*previous*/) noexcept override {
    void* popped = nullptr;
    api_.pop_context(&popped);
  }

  const CudaDriver& api_ = cuda();
  // Before 12.3 a graph cannot hold such a launch.
  bool has_dependent_launch_ = target().is_nvidia_from(90) && api_.version >= 12030;
};

// Every context seen so far. The list only grows at its head, so reading it takes no lock.
std::atomic<Context*> newest_context{nullptr};

// Null if `handle` is not a live context. `index_of` is asked for its device when it is new.
template <class IndexOf>
Context* context_of(const CudaDriver& api, void* handle, IndexOf index_of) {
  unsigned long long unique_id = 0;
  if (handle == nullptr || api.context_id(handle, &unique_id) != 0) return nullptr;
  Context* newest = newest_context.load(std::memory_order_acquire);
  while (true) {
    for (Context* known = newest; known != nullptr; known = known->older) {
      if (known->unique_id == unique_id) return known;
    }
    auto added = std::make_unique<Context>(handle, unique_id, index_of(), newest);
    if (newest_context.compare_exchange_strong(newest, added.get())) return added.release();
  }
}

// Retained on first use, and again if the program has reset the device since.
Context& primary_context(const CudaDriver& api, int index) {
  std::atomic<void*>& retained = api.primary_handles[index];
  const auto own_index = [index] { return index; };
  if (Context* context = context_of(api, retained.load(), own_index)) return *context;
  void* handle = nullptr;
  api.check(api.retain_primary(&handle, index), "create the device's context");
  retained.store(handle);
  Context* context = context_of(api, handle, own_index);
  if (context == nullptr) fail(KJ_ERROR_DEVICE, "cannot identify the context of cuda:{}", index);
  return *context;
}

// The calling thread's context if it is on this device, else the device's primary context.
[[gnu::hot]] Device& context_for(int index) {
  const CudaDriver& api = cuda();
  void* handle = nullptr;
  api.current_context(&handle);
  Context* current = context_of(api, handle, [&api] {
    int device = 0;
    api.check(api.context_device(&device), "find the context's device");
    return device;
  });
  if (current != nullptr && (index == KJ_CURRENT_DEVICE || index == current->id().index)) return *current;
  return primary_context(api, std::max(index, 0));
}

}  // namespace
}  // namespace kjit::cuda

namespace kjit {

const Backend kCudaBackend{
    .device_count = [] { return cuda::cuda().devices; },
    .driver_version = [] { return cuda::cuda().version; },
    .device = cuda::context_for,
    .compiler_name = "NVRTC",
    .compiler_variable = "KERNJIT_NVRTC",
    .locate_compiler = cuda::locate_nvrtc,
    .open_compiler = cuda::open_nvrtc,
};

}  // namespace kjit
