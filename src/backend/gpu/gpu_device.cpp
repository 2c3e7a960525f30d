#include "backend/gpu/gpu_device.h"

namespace kjit::gpu {

class GpuDevice::Graph final : public Replay {
 public:
  Graph(GpuDevice& device, const std::function<void(void* stream)>& work)
      : device_(device),
        driver_(device.driver_),
        stream_(create(driver_.destroy_stream, driver_.create_stream, kStreamNonBlocking)),
        start_(create(driver_.destroy_event, driver_.create_event, 0U)),
        stop_(create(driver_.destroy_event, driver_.create_event, 0U)),
        instance_(create(driver_.destroy_instance, driver_.instantiate, capture(work).get(), 0ULL)) {}

  // The first launch keeps the GPU busy while the host queues the one that is timed.
  double run() override {
    const Current current(device_);
    float milliseconds = 0;
    driver_.check(driver_.launch_graph(instance_.get(), stream_.get()), "launch a graph");
    driver_.check(driver_.record_event(start_.get(), stream_.get()), "record an event");
    driver_.check(driver_.launch_graph(instance_.get(), stream_.get()), "launch a graph");
    driver_.check(driver_.record_event(stop_.get(), stream_.get()), "record an event");
    driver_.check(driver_.wait_for_event(stop_.get()), "run a graph");
    driver_.check(driver_.elapsed_time(&milliseconds, start_.get(), stop_.get()), "time a graph");
    return milliseconds / 1e3;
  }

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  template <class... Args>
  Handle create(int (*destroy)(void*), int (*make)(void**, Args...), Args... args) const {
    void* handle = nullptr;
    driver_.check(make(&handle, args...), "set up a graph");
    return {handle, destroy};
  }

  Handle capture(const std::function<void(void* stream)>& work) const {
    driver_.check(driver_.begin_capture(stream_.get(), kCaptureModeGlobal), "begin a capture");
    std::exception_ptr failure;
    try {
      work(stream_.get());
    } catch (...) {
      failure = std::current_exception();
    }
    void* captured = nullptr;
    const int status = driver_.end_capture(stream_.get(), &captured);
    Handle graph(captured, driver_.destroy_graph);
    driver_.ignore(status);
    if (failure) std::rethrow_exception(failure);
    driver_.check(status, "end a capture");
    return graph;
  }

  GpuDevice& device_;
  const Driver& driver_;
  Handle stream_;
  Handle start_;
  Handle stop_;
  Handle instance_;
};

KernelHandle GpuDevice::load_new(std::string_view binary, const std::string& entry_point) {
  const Current current(*this);
  void* module = nullptr;
  KernelHandle kernel = nullptr;

  const RelaxedCapture relaxed(driver_);
  int status = driver_.load_module(&module, binary.data());
  if (status == 0) status = driver_.get_function(&kernel, module, entry_point.c_str());
  driver_.check(status, format("load {} on {}", entry_point, name()));
  return kernel;
}

[[gnu::hot]] void GpuDevice::launch_with(KernelHandle kernel, const Launch& launch, void* stream,
                                         void** parameters, void** extra) {
  const Current current(*this);
  driver_.check(driver_.launch(kernel, launch.blocks[0], launch.blocks[1], 1, launch.threads, 1, 1,
                               launch.shared_bytes, stream, parameters, extra),
                "launch a kernel");
}

bool GpuDevice::is_capturing(void* stream) {
  const Current current(*this);
  int status = kCaptureStatusNone;
  driver_.check(driver_.is_capturing(stream, &status), "ask whether the stream is being captured");
  return status != kCaptureStatusNone;
}

void GpuDevice::read(void* destination, const void* source, size_t bytes, void* stream) {
  const Current current(*this);
  const RelaxedCapture relaxed(driver_);
  driver_.check(driver_.queue_download(destination, source, bytes, stream), "copy from the device");
  driver_.check(driver_.wait_for_stream(stream), "finish the stream's work");
}

void GpuDevice::synchronize(void* stream) {
  const Current current(*this);
  driver_.check(driver_.wait_for_stream(stream), "wait for a stream");
}

std::shared_ptr<std::byte> GpuDevice::allocate(size_t bytes) {
  const Current current(*this);
  void* memory = nullptr;
  driver_.check(driver_.allocate(&memory, bytes),
                format("allocate {} on {}", format_byte_size(bytes), name()));
  return {static_cast<std::byte*>(memory), driver_.free};
}

void GpuDevice::upload(void* destination, const void* source, size_t bytes) {
  const Current current(*this);
  driver_.check(driver_.synchronize(), "finish earlier work");
  driver_.check(driver_.upload(destination, source, bytes), "copy to the device");
  driver_.check(driver_.synchronize(), "copy to the device");
}

void GpuDevice::download(void* destination, const void* source, size_t bytes) {
  const Current current(*this);
  driver_.check(driver_.synchronize(), "finish earlier work");
  driver_.check(driver_.download(destination, source, bytes), "copy from the device");
}

std::unique_ptr<Replay> GpuDevice::record(std::function<void(void* stream)> work) {
  const Current current(*this);
  return std::make_unique<Graph>(*this, work);
}

}  // namespace kjit::gpu
