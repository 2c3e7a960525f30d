// NVIDIA GPUs through the driver API. A device here is a context, since a loaded kernel belongs to one.
#include <array>
#include <atomic>

#include "backend/cuda/cluster_probe.h"
#include "backend/cuda/cuda_driver.h"
#include "backend/cuda/nvrtc.h"
#include "backend/gpu/gpu_device.h"

namespace kjit::cuda {
namespace {

// A destroyed context's handle is reused, and a reset primary context keeps its own. The id is never reused.
struct Identity {
  void* handle = nullptr;
  unsigned long long id = 0;

  bool operator==(const Identity&) const = default;
};

// Makes a context current for a scope, before there is a Context for it.
class Pushed {
 public:
  explicit Pushed(void* handle) {
    cuda().check(cuda().push_context(handle), "switch to the device's context");
  }
  Pushed(const Pushed&) = delete;
  Pushed& operator=(const Pushed&) = delete;
  ~Pushed() {
    void* popped = nullptr;
    api_.pop_context(&popped);
  }

 private:
  const CudaDriver& api_ = cuda();
};

// A green context may be current on one thread only, so it is never made current here. It is a share of
// its primary context's SMs, and runs the kernels that are loaded there.
class Context final : public gpu::GpuDevice {
 public:
  // `primary` is null unless it is a green context.
  Context(Identity identity, Target target, int index, Context* primary)
      : GpuDevice(cuda(), std::move(target), index),
        identity(identity),
        home_(primary != nullptr ? *primary : *this) {}

  Device& parent() override { return home_; }

  void preload_for_partitions() override {
    if (target().has_clusters() && api_.has_green_contexts()) home_.cluster_probe();
  }

  // Threads that race here load one each, which does no harm.
  KernelHandle cluster_probe() {
    if (probe_ == nullptr) {
      const Current current(*this);
      probe_ = load_cluster_probe(api_, target());
    }
    return probe_;
  }

  [[gnu::hot]] void launch(KernelHandle kernel, const Launch& launch, void* stream) override {
    for (const TensorMapping& mapping : launch.mappings) encode(mapping);
    void* parameter = const_cast<void*>(launch.args);
    const bool dependent = launch.dependent && has_dependent_launch_;
    if (!dependent && !launch.sets_cluster) return launch_with(kernel, launch, stream, &parameter, nullptr);
    const std::array attributes{
        LaunchAttribute{kLaunchProgrammaticSerialization, dependent ? 1 : 0, {}},
        LaunchAttribute{kLaunchClusterDimension, static_cast<int>(launch.cluster), {1, 1}}};
    const LaunchConfig config{{launch.blocks[0], launch.blocks[1], 1},
                              {launch.threads, 1, 1},
                              launch.shared_bytes,
                              stream,
                              attributes.data(),
                              launch.sets_cluster ? 2U : 1U};
    const Current current(*this);
    api_.check(api_.launch_with_attributes(&config, kernel, &parameter, nullptr), "launch a kernel");
  }

  const Identity identity;
  Context* older = nullptr;

 private:
  void allow_shared(KernelHandle kernel, int64_t bytes) override {
    const Current current(*this);
    api_.check(api_.set_kernel_attribute(kernel, kKernelMaxDynamicShared, static_cast<int>(bytes)),
               format("give a kernel {} bytes of shared memory", bytes));
  }

  void encode(const TensorMapping& mapping) {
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
    const int type = mapping.element_size == 1   ? kTensorMapOf8Bits
                     : mapping.element_size == 2 ? kTensorMapOf16Bits
                                                 : kTensorMapOfTf32;
    const int swizzle = mapping.swizzle_bytes() == 32   ? kTensorMapSwizzle32
                        : mapping.swizzle_bytes() == 64 ? kTensorMapSwizzle64
                                                        : kTensorMapSwizzle128;
    const Current current(*this);
    api_.check(api_.encode_tensor_map(mapping.map, type, extents.size(), const_cast<void*>(mapping.data),
                                      extents.data(), strides.data(), box.data(), steps.data(), 0, swizzle,
                                      mapping.fetches_ahead ? kTensorMapPromote256 : kTensorMapPromote128, 0),
               "describe a tensor to TMA");
  }

  [[gnu::hot]] std::optional<Previous> make_current() override {
    void* current = nullptr;
    if (api_.current_context(&current) == 0 &&
        (current == identity.handle || current == home_.identity.handle))
      return std::nullopt;
    api_.check(api_.push_context(home_.identity.handle), "switch to the device's context");
    return Previous{};
  }

  void restore(Previous /*previous*/) noexcept override {
    void* popped = nullptr;
    api_.pop_context(&popped);
  }

  const CudaDriver& api_ = cuda();
  Context& home_;
  std::atomic<KernelHandle> probe_{nullptr};
  // Before 12.3 a graph cannot hold such a launch.
  bool has_dependent_launch_ = target().is_nvidia_from(90) && api_.version >= 12030;
};

// Every context seen so far. The list only grows at its head, so reading it takes no lock.
std::atomic<Context*> newest_context{nullptr};

Context* search(Context* newest, Identity identity) {
  while (newest != nullptr && newest->identity != identity) newest = newest->older;
  return newest;
}

// Null if `handle` is not a live context. `create` is called with its identity when it is new.
template <class Create>
Context* context_of(const CudaDriver& api, void* handle, Create create) {
  Identity identity{handle};
  if (handle == nullptr || api.context_id(handle, &identity.id) != 0) return nullptr;
  Context* newest = newest_context.load(std::memory_order_acquire);
  if (Context* known = search(newest, identity)) return known;
  std::unique_ptr<Context> added = create(identity);
  added->older = newest;
  while (!newest_context.compare_exchange_strong(added->older, added.get())) {
    if (Context* known = search(added->older, identity)) return known;
  }
  return added.release();
}

// A MIG slice is a device with few SMs. One with this many has 8 in some GPC, and is spared the probe.
constexpr int kSurelyPlacesClusters = 96;

std::unique_ptr<Context> new_plain_context(const CudaDriver& api, Identity identity, int index) {
  Target target = api.target_of(index);
  if (target.has_clusters() && target.multiprocessors < kSurelyPlacesClusters) {
    const Pushed pushed(identity.handle);
    target.max_cluster_blocks = max_cluster_blocks(api, target, load_cluster_probe(api, target), nullptr);
  }
  return std::make_unique<Context>(identity, std::move(target), index, nullptr);
}

// Retained on first use, and again if the program has reset the device since.
Context& primary_context(const CudaDriver& api, int index) {
  std::atomic<void*>& retained = api.primary_handles[index];
  const auto create = [&](Identity identity) { return new_plain_context(api, identity, index); };
  if (Context* context = context_of(api, retained.load(), create)) return *context;
  void* handle = nullptr;
  api.check(api.retain_primary(&handle, index), "create the device's context");
  retained.store(handle);
  Context* context = context_of(api, handle, create);
  if (context == nullptr) fail(KJ_ERROR_DEVICE, "cannot identify the context of cuda:{}", index);
  return *context;
}

// `stream` is one of the green context's, or null if that is current.
std::unique_ptr<Context> new_green_context(const CudaDriver& api, Identity identity, int index,
                                           void* stream) {
  Context& primary = primary_context(api, index);
  Target target = primary.target();
  SmResource resource{};
  api.check(api.context_resource(identity.handle, &resource, kResourceSm), "count the green context's SMs");
  target.multiprocessors = static_cast<int>(resource.multiprocessors);
  if (target.has_clusters()) {
    KernelHandle probe = primary.cluster_probe();
    std::optional<Pushed> pushed;
    if (stream != nullptr) pushed.emplace(primary.identity.handle);
    target.max_cluster_blocks = max_cluster_blocks(api, target, probe, stream);
  }
  return std::make_unique<Context>(identity, std::move(target), index, &primary);
}

// The calling thread's context if it is on this device, else the device's primary context.
[[gnu::hot]] Context& thread_context(const CudaDriver& api, int index) {
  void* handle = nullptr;
  api.current_context(&handle);
  Context* current = context_of(api, handle, [&api](Identity identity) {
    int device = 0;
    api.check(api.context_device(&device), "find the context's device");
    return api.is_green(nullptr) ? new_green_context(api, identity, device, nullptr)
                                 : new_plain_context(api, identity, device);
  });
  if (current != nullptr && (index == KJ_CURRENT_DEVICE || index == current->id().index)) return *current;
  return primary_context(api, std::max(index, 0));
}

// A green context's stream keeps a kernel to that context's SMs, whichever context is current.
[[gnu::hot]] Device& context_for(int index, void* stream) {
  const CudaDriver& api = cuda();
  Context& own = thread_context(api, index);
  void* handle = nullptr;
  if (stream == nullptr || api.stream_context(stream, &handle) != 0 || handle == own.identity.handle ||
      !api.is_green(stream)) {
    return own;
  }
  Context* green = context_of(api, handle, [&](Identity identity) {
    return new_green_context(api, identity, own.id().index, stream);
  });
  return green != nullptr ? *green : own;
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
