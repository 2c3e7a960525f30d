// The CPU as a device. It runs the GPU's templates, choices and geometry, for correctness rather than speed.
#include <array>
#include <chrono>
#include <cstring>

#include "backend/backend.h"
#include "backend/host/cxx_compiler.h"
#include "backend/host/grid.h"
#include "backend/shared_library.h"
#include "core/error.h"
#include "core/file.h"

namespace kjit::host {
namespace {

class TimedCall final : public Replay {
 public:
  explicit TimedCall(std::function<void(void* stream)> work) : work_(std::move(work)) {}

  double run() override {
    const auto start = std::chrono::steady_clock::now();
    work_(nullptr);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  std::function<void(void* stream)> work_;
};

class HostDevice final : public Device {
 public:
  using Device::Device;

  void launch(KernelHandle kernel, const Launch& launch, void* /*stream*/) override {
    run_grid(reinterpret_cast<kj::host::Entry>(kernel), launch, target().wave_size);
  }

  bool is_capturing(void* /*stream*/) override { return false; }
  void synchronize(void* /*stream*/) override {}

  void read(void* destination, const void* source, size_t bytes, void* /*stream*/) override {
    download(destination, source, bytes);
  }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    constexpr std::align_val_t kLikeAGpu{256};
    return {static_cast<std::byte*>(operator new(bytes, kLikeAGpu)),
            [](std::byte* memory) { operator delete(memory, kLikeAGpu); }};
  }

  void upload(void* destination, const void* source, size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  void download(void* destination, const void* source, size_t bytes) override {
    upload(destination, source, bytes);
  }

  std::unique_ptr<Replay> record(std::function<void(void* stream)> work) override {
    return std::make_unique<TimedCall>(std::move(work));
  }

 private:
  KernelHandle load_new(std::string_view binary, const std::string& entry_point) override {
    const TemporaryDirectory directory;
    const std::string path = directory / (entry_point + ".so");
    replace_file(path, binary);
    try {
      return SharedLibrary(path).symbol(entry_point.c_str());
    } catch (const Error& error) {
      throw Error(KJ_ERROR_DEVICE, error.what());
    }
  }
};

constexpr int kHostDevices = 2;

Device& device_at(int index, void* /*stream*/) {
  static const std::array<Device*, kHostDevices> devices{new HostDevice(parse_target("host"), 0),
                                                         new HostDevice(parse_target("host_wave64"), 1)};
  return *devices[std::max(index, 0)];
}

}  // namespace
}  // namespace kjit::host

namespace kjit {

const Backend kHostBackend{
    .device_count = [] { return host::kHostDevices; },
    .driver_version = [] { return 0; },
    .device = host::device_at,
    .compiler_name = "C++ compiler",
    .compiler_variable = "KERNJIT_CXX",
    .locate_compiler = host::locate_cxx,
    .open_compiler = host::open_cxx,
};

}  // namespace kjit
