// What each back end gives the rest of this folder. Other folders use device.h and compiler.h.
#pragma once

#include "backend/compiler.h"
#include "backend/device.h"
#include "core/error.h"

namespace kjit {

// The back end has no driver, or its driver has no device, so no pointer in the process is that back end's.
class NoDevice : public Error {
 public:
  explicit NoDevice(const std::string& why) : Error(KJ_ERROR_UNAVAILABLE, why) {}
};

struct Backend {
  int (*device_count)();
  int (*driver_version)();
  Device& (*device)(int index, void* stream);  // a valid index, or KJ_CURRENT_DEVICE

  std::string_view compiler_name;
  std::string_view compiler_variable;
  // The compiler's file, wherever it is usually installed. Throws with the places it tried.
  std::string (*locate_compiler)();
  std::unique_ptr<Compiler> (*open_compiler)(const std::string& path);
};

extern const Backend kCudaBackend;
extern const Backend kHipBackend;
extern const Backend kHostBackend;

const Backend& backend_of(kj_backend backend);

}  // namespace kjit
