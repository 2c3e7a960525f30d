// Whole-file reads and writes. Failures throw KJ_ERROR_SYSTEM with the path and the system's reason.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kjit {

[[noreturn]] void fail_on_path(std::string_view action, std::string_view path);

class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  [[nodiscard]] int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

// At most the first `limit` bytes.
std::string read_file(const std::string& path, size_t limit);

// Ends the name of a file that replace_file is still writing, or that a killed writer left.
inline constexpr std::string_view kPartialSuffix = ".partial";

// Readers see the old contents or the new, never a part. `mode` is narrowed by the umask.
void replace_file(const std::string& path, std::string_view contents, mode_t mode = 0666);

// With its missing parents, each of which gets `mode`, narrowed by the umask.
void make_directories(const std::string& path, mode_t mode = 0777);

// The names in a directory, sorted. Empty if it cannot be read.
std::vector<std::string> list_directory(const std::string& path);

// Makes the next lookups in it see what other machines have written. An NFS client remembers that a name was
// missing until it sees the directory change, and opening the directory makes it ask the server.
void revalidate_directory(const std::string& path);

bool is_directory(const std::string& path);
bool is_file(const std::string& path);
std::string parent_of(const std::string& path);
// A leading ~ or ~user becomes that home directory, as in a shell. An unknown user's stays as it is.
std::string expand_home(const std::string& path);
std::string absolute_path(const std::string& path);
// With symbolic links followed.
std::string real_path(const std::string& path);

// Empty if unset.
std::string environment(const char* name);

// A private directory that is removed, with its contents, along with this object.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  [[nodiscard]] const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace kjit
