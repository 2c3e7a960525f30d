// The part of a device that is the same for both vendors.
#pragma once

#include "backend/device.h"
#include "backend/gpu/driver.h"

namespace kjit::gpu {

// Inside it, this thread's calls cannot invalidate a capture that it or any other thread has open.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : driver_(driver) { swap(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { swap(); }

 private:
  void swap() { driver_.ignore(driver_.swap_capture_mode(&mode_)); }

  const Driver& driver_;
  int mode_ = kCaptureModeRelaxed;
};

class GpuDevice : public Device {
 public:
  GpuDevice(const Driver& driver, Target target, int index)
      : Device(std::move(target), index), driver_(driver) {}

  bool is_capturing(void* stream) override;
  void read(void* destination, const void* source, size_t bytes, void* stream) override;
  void synchronize(void* stream) override;
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  void upload(void* destination, const void* source, size_t bytes) override;
  void download(void* destination, const void* source, size_t bytes) override;
  std::unique_ptr<Replay> record(std::function<void(void* stream)> work) override;

 protected:
  // What make_current gives restore: the context or device that the thread had.
  using Previous = intptr_t;

  // Makes the device current for a scope, and leaves the thread as it found it.
  class Current {
   public:
    explicit Current(GpuDevice& device) : device_(device), previous_(device.make_current()) {}
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      if (previous_) device_.restore(*previous_);
    }

   private:
    GpuDevice& device_;
    std::optional<Previous> previous_;
  };

  // The kernel's parameter goes in `parameters` or in `extra`, as the vendor wants it.
  void launch_with(KernelHandle kernel, const Launch& launch, void* stream, void** parameters, void** extra);

 private:
  class Graph;

  virtual std::optional<Previous> make_current() = 0;
  virtual void restore(Previous previous) noexcept = 0;

  KernelHandle load_new(std::string_view binary, const std::string& entry_point) override;

  const Driver& driver_;
};

}  // namespace kjit::gpu
