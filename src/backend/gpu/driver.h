// A vendor's driver, opened.
#pragma once

#include <string>
#include <variant>

#include "backend/gpu/api.h"
#include "core/error.h"

namespace kjit::gpu {

struct Driver {
  virtual ~Driver() = default;
  KJ_GPU_DRIVER_CALLS(KJ_DECLARE_CALL)

  int devices = 0;
  int version = 0;  // in the form of driver_version

  [[nodiscard]] virtual std::string error_name(int status) const = 0;

  void check(int status, std::string_view action, kj_status as = KJ_ERROR_DEVICE) const {
    if (status != 0) fail(as, "cannot {}: the driver says {}", action, error_name(status));
  }
};

// Opens the driver on first use and keeps it, or the reason it could not be opened, for the process's life.
template <class VendorDriver>
VendorDriver& opened(std::string_view backend) {
  static const auto* const outcome = [&]() -> std::variant<VendorDriver*, std::string>* {
    try {
      return new std::variant<VendorDriver*, std::string>(new VendorDriver);
    } catch (const Error& error) {
      return new std::variant<VendorDriver*, std::string>(error.what());
    }
  }();
  if (VendorDriver* const* driver = std::get_if<VendorDriver*>(outcome)) return **driver;
  fail(KJ_ERROR_UNAVAILABLE, "no {} device: {}; the host device works without one", backend,
       std::get<std::string>(*outcome));
}

}  // namespace kjit::gpu
