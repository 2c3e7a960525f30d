#include "backend/shared_library.h"

#include <dlfcn.h>

#include "core/error.h"
#include "core/file.h"

namespace kjit {

SharedLibrary::SharedLibrary(std::string path)
    : path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(KJ_ERROR_UNAVAILABLE, "cannot load {}: {}", path_, dlerror());
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) {
    fail(KJ_ERROR_UNAVAILABLE, "{} has no {}: it is too old, or another library", path_, name);
  }
  return address;
}

void load_companions(const std::string& path, std::string_view prefix) {
  const std::string directory = parent_of(path);
  for (const std::string& name : list_directory(directory)) {
    if (name.starts_with(prefix)) dlopen(format("{}/{}", directory, name).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
}

}  // namespace kjit
