// Where kernels run: a CUDA context, a HIP device or the CPU.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/target.h"
#include "dispatch/call.h"

namespace kjit {

using KernelHandle = void*;

// Work recorded once, to be run and timed many times without the host's launch cost.
class Replay {
 public:
  virtual ~Replay() = default;
  // Runs it to its end and returns the seconds that took.
  virtual double run() = 0;
};

// Devices live as long as the process, and so do their kernels: a graph may hold any of them.
class Device {
 public:
  Device(Target target, int index) : target_(std::move(target)), index_(index) {}
  virtual ~Device() = default;

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] kj_device id() const { return {target_.backend, index_}; }
  [[nodiscard]] std::string name() const;

  // Where its kernels are loaded: itself or, for a green context, the primary context that it is a part of.
  [[nodiscard]] virtual Device& parent() { return *this; }
  // Loads ahead what a first call on such a part would have to.
  virtual void preload_for_partitions() {}

  // From any thread. A binary is loaded once however many runtimes ask. It waits for kernels in flight.
  KernelHandle load(std::string_view binary, const std::string& entry_point, int64_t shared_bytes);
  virtual void launch(KernelHandle kernel, const Launch& launch, void* stream) = 0;
  [[nodiscard]] virtual bool is_capturing(void* stream) = 0;
  // For check_indices: waits for the stream's work alone, and copies to the host.
  virtual void read(void* destination, const void* source, size_t bytes, void* stream) = 0;

  // For a front end whose caller cannot order its own work after the stream.
  virtual void synchronize(void* stream) = 0;

  // The rest serves the command and the tests: an op's call never allocates, copies or waits.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  // Both wait for all earlier work, and are complete on return.
  virtual void upload(void* destination, const void* source, size_t bytes) = 0;
  virtual void download(void* destination, const void* source, size_t bytes) = 0;
  virtual std::unique_ptr<Replay> record(std::function<void(void* stream)> work) = 0;

 private:
  struct Loaded {
    std::unique_ptr<const std::string> image;  // kept, because a driver may go on pointing into it
    KernelHandle kernel;
  };

  virtual KernelHandle load_new(std::string_view binary, const std::string& entry_point) = 0;
  // Where launches set it aside. Elsewhere it is part of the binary.
  virtual void allow_shared(KernelHandle /*kernel*/, int64_t /*bytes*/) {}

  Target target_;
  int index_;
  std::mutex loaded_mutex_;
  std::unordered_multimap<std::string_view, Loaded> loaded_;  // by the image
};

// Every call. Opens the back end's driver on first use, and after that takes no lock.
// A green context's stream gives that part of the GPU.
Device& find_device(kj_device id, void* stream = nullptr);

// Throws, as find_device does, if the back end has no driver or no device.
int device_count(kj_backend backend);

// The CUDA or ROCm release that the installed driver supports, as 1000 * major + 10 * minor; 0 for the host.
int driver_version(kj_backend backend);
// "12.8" for 12080.
std::string release_text(int version);

}  // namespace kjit
