#include "capi/boundary.h"

#include <algorithm>
#include <system_error>

namespace kjit {
namespace {

// No struct will grow to this, so a larger size is garbage and must not be read through.
constexpr size_t kMaxStructSize = 4096;

thread_local std::string last_error;

kj_status remember(kj_status status, std::string_view function, const char* message) noexcept {
  try {
    last_error = format("{}: {}", function, message);
  } catch (...) {
    last_error.assign("out of memory");  // short enough to need none
  }
  return status;
}

}  // namespace

kj_status report_exception(std::string_view function) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return remember(error.status(), function, error.what());
  } catch (const std::bad_alloc&) {
    return remember(KJ_ERROR_SYSTEM, function, "out of memory");
  } catch (const std::system_error& error) {
    return remember(KJ_ERROR_SYSTEM, function, error.what());
  } catch (const std::exception& error) {
    return remember(KJ_ERROR_INTERNAL, function, error.what());
  } catch (...) {
    return remember(KJ_ERROR_INTERNAL, function, "an unknown exception");
  }
}

void check_struct_size(std::string_view name, const void* given, size_t first_size, size_t own_size) {
  const size_t size = *static_cast<const size_t*>(given);
  if (size < first_size || size > kMaxStructSize) {
    refuse("{}.struct_size is {}; set the struct up with its _init function", name, size);
  }
  const auto* bytes = static_cast<const char*>(given);
  if (size > own_size && std::any_of(bytes + own_size, bytes + size, [](char byte) { return byte != 0; })) {
    refuse("{} uses fields that are newer than this library, kernjit {}", name, kj_version());
  }
}

}  // namespace kjit

const char* kj_last_error() { return kjit::last_error.c_str(); }
