// What every function of the C ABI does at the border: stop exceptions, and read structs of any release.
#pragma once

#include <cstring>

#include "core/error.h"
#include "runtime/runtime.h"

struct kj_runtime : kjit::Runtime {
  using Runtime::Runtime;
};

namespace kjit {

// Inside a catch block: keeps the exception's message for kj_last_error and gives its status.
kj_status report_exception(std::string_view function) noexcept;

template <class Body>
kj_status guarded(std::string_view function, Body body) noexcept {
  try {
    body();
    return KJ_OK;
  } catch (...) {
    return report_exception(function);
  }
}

template <class T>
T& non_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse("{} is null", name);
  return *pointer;
}

// Refuses a size below the first release's, or fields from a later header that are in use.
void check_struct_size(std::string_view name, const void* given, size_t first_size, size_t own_size);

// The struct in this release's layout: itself, or `converted`, where fields that the caller's header lacks
// are zero. `first_size` is the struct's size in the release that introduced it.
template <class Struct>
const Struct& read_struct(const Struct* given, std::string_view name, size_t first_size, Struct& converted) {
  const size_t size = non_null(given, name).struct_size;
  if (size == sizeof(Struct)) return *given;
  check_struct_size(name, given, first_size, sizeof(Struct));
  converted = {};
  std::memcpy(&converted, given, std::min(size, sizeof(Struct)));
  return converted;
}

}  // namespace kjit
