// For LD_PRELOAD: the troubles of full, read-only and network file systems, as FILE_SYSTEM_FAULT names them.
// They touch only the cache's own files. With GPU_NODE set, that is the only GPU device node that exists.
#include <dlfcn.h>
#include <linux/fcntl.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>
#include <string_view>

namespace {

bool fault_is(const char* name) {
  const char* fault = std::getenv("FILE_SYSTEM_FAULT");
  return fault != nullptr && std::strcmp(fault, name) == 0;
}

bool is_entry(const char* path) { return std::strstr(path, ".kjit") != nullptr; }

bool is_gpu_node(std::string_view path) {
  return path == "/dev/nvidiactl" || path == "/dev/kfd" || path == "/dev/dxg";
}

int fail_with(int error) {
  errno = error;
  return -1;
}

template <class... Args>
int call_real(const char* name, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(dlsym(RTLD_NEXT, name))(args...);
}

// The names that an NFS client has found missing. It trusts that until their directory is opened again.
std::set<std::string>& missing_names() {
  static auto* const names = new std::set<std::string>;
  return *names;
}

// Looks the path up name by name, and remembers the first that is missing.
bool seems_missing(const std::string& path) {
  constexpr int kExists = 0;
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string name = path.substr(0, end);
    if (call_real("access", name.c_str(), kExists) != 0) missing_names().insert(name);
    if (missing_names().contains(name)) return true;
  }
  return false;
}

}  // namespace

extern "C" int stat(const char* path, void* status) {
  if (const char* node = std::getenv("GPU_NODE"); node != nullptr && is_gpu_node(path)) {
    return std::strcmp(node, path) == 0 ? call_real("stat", "/dev/null", status) : fail_with(ENOENT);
  }
  if (is_entry(path) && fault_is("cached_lookups") && seems_missing(path)) return fail_with(ENOENT);
  return call_real("stat", path, status);
}

extern "C" void* opendir(const char* path) {
  if (fault_is("cached_lookups") && !seems_missing(path)) {
    std::erase_if(missing_names(),
                  [&](const std::string& name) { return name.substr(0, name.rfind('/')) == path; });
  }
  return reinterpret_cast<void* (*)(const char*)>(dlsym(RTLD_NEXT, "opendir"))(path);
}

extern "C" int open(const char* path, int flags, unsigned mode) {
  const bool writes = (flags & O_CREAT) != 0;
  if (is_entry(path) && writes && fault_is("full")) return fail_with(ENOSPC);
  if (is_entry(path) && writes && fault_is("read_only")) return fail_with(EROFS);
  if (is_entry(path) && !writes && fault_is("stale")) return fail_with(ESTALE);
  if (is_entry(path) && !writes && fault_is("vanishing")) return fail_with(ENOENT);
  return call_real("open", path, flags, mode);
}

extern "C" int fcntl(int file, int command, void* argument) {
  return command == F_OFD_SETLK && fault_is("no_locks") ? fail_with(ENOLCK)
                                                        : call_real("fcntl", file, command, argument);
}

extern "C" int rename(const char* from, const char* to) {
  if (is_entry(to) && fault_is("killed_while_writing")) std::raise(SIGKILL);
  return call_real("rename", from, to);
}
