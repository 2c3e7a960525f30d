// A vendor's driver, opened.
#pragma once

#include <sys/stat.h>

#include <string>
#include <variant>

#include "backend/backend.h"
#include "backend/gpu/api.h"
#include "backend/shared_library.h"
#include "core/error.h"

namespace kjit::gpu {

struct Driver {
  virtual ~Driver() = default;
  KJ_GPU_DRIVER_CALLS(KJ_DECLARE_CALL)

  int devices = 0;
  int version = 0;  // in the form of driver_version

  [[nodiscard]] virtual std::string error_name(int status) const = 0;

  // HIP keeps a failure for the thread's next hipGetLastError, where the application would take it for its
  // own.
  virtual void clear_last_error() const {}

  void check(int status, std::string_view action, kj_status as = KJ_ERROR_DEVICE) const {
    if (status == 0) return;
    clear_last_error();
    fail(as, "cannot {}: the driver says {}", action, error_name(status));
  }

  // For a call whose failure changes nothing.
  void ignore(int status) const {
    if (status != 0) clear_last_error();
  }
};

// The path that `locate` finds for the driver's library. Without one, the machine has no such device.
template <class Locate>
std::string installed_driver(Locate locate) {
  try {
    return locate();
  } catch (const Error& error) {
    throw NoDevice(error.what());
  }
}

// A library that does not load is an error only where `device_node`, or WSL's, shows that there is a GPU.
inline SharedLibrary load_driver(const std::string& path, const char* device_node) {
  try {
    return SharedLibrary(path);
  } catch (const Error& error) {
    for (const char* node : {device_node, "/dev/dxg"}) {
      if (struct stat status{}; stat(node, &status) == 0) throw;
    }
    throw NoDevice(format("{}, and there is no {}", error.what(), device_node));
  }
}

// Opens the driver on first use and keeps it, or the reason it could not be opened, for the process's life.
template <class VendorDriver>
VendorDriver& opened(std::string_view backend) {
  using Outcome = std::variant<VendorDriver*, NoDevice, Error>;
  static const Outcome* const outcome = [&] {
    try {
      return new Outcome(new VendorDriver);
    } catch (const NoDevice& error) {
      return new Outcome(
          NoDevice(format("no {} device: {}; the host device works without one", backend, error.what())));
    } catch (const Error& error) {
      return new Outcome(
          Error(KJ_ERROR_UNAVAILABLE, format("the {} driver is installed, but cannot be used: {}; for "
                                             "tensors in CPU memory, name the host device",
                                             backend, error.what())));
    }
  }();
  if (VendorDriver* const* driver = std::get_if<VendorDriver*>(outcome)) return **driver;
  if (const auto* absent = std::get_if<NoDevice>(outcome)) throw NoDevice(*absent);
  throw Error(std::get<Error>(*outcome));
}

}  // namespace kjit::gpu
