#include "core/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "core/error.h"

namespace kjit {
namespace {

bool write_all(int descriptor, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, contents.data(), contents.size()));
    if (written < 0) return false;
    contents.remove_prefix(written);
  }
  return true;
}

// The current user's if `user` is empty. Empty if there is none.
std::string home_of(const std::string& user) {
  if (std::string home = environment("HOME"); user.empty() && !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  if (user.empty()) {
    getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  return found == nullptr ? "" : found->pw_dir;
}

}  // namespace

void fail_on_path(std::string_view action, std::string_view path) {
  fail(KJ_ERROR_SYSTEM, "cannot {} {}: {}", action, path, std::generic_category().message(errno));
}

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string read_file(const std::string& path, size_t limit) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_on_path("read", path);
  std::string contents;
  std::array<char, 16384> block{};
  while (contents.size() < limit) {
    const size_t wanted = std::min(block.size(), limit - contents.size());
    const ssize_t got = TEMP_FAILURE_RETRY(read(file.get(), block.data(), wanted));
    if (got < 0) fail_on_path("read", path);
    if (got == 0) break;
    contents.append(block.data(), got);
  }
  return contents;
}

void replace_file(const std::string& path, std::string_view contents, mode_t mode) {
  // Random, because process ids repeat across the machines and containers that share a directory.
  uint64_t unique = 0;
  if (getentropy(&unique, sizeof unique) != 0) fail_on_path("write", path);
  const std::string partial = format("{}.{:016x}{}", path, unique, kPartialSuffix);
  FileDescriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) fail_on_path("write", path);
  // A network file system may report a failed write only on close.
  if (!write_all(file.get(), contents) || close(file.release()) != 0 ||
      rename(partial.c_str(), path.c_str()) != 0) {
    const int reason = errno;
    unlink(partial.c_str());
    errno = reason;
    fail_on_path("write", path);
  }
}

void make_directories(const std::string& path, mode_t mode) {
  if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  if (errno == ENOENT && parent_of(path) != path) {
    make_directories(parent_of(path), mode);
    if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  }
  fail_on_path("create", path);
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

void revalidate_directory(const std::string& path) {
  if (DIR* directory = opendir(path.c_str())) closedir(directory);
}

bool is_directory(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

std::string parent_of(const std::string& path) {
  const std::string parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent;
}

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string home = home_of(path.substr(1, end - 1));
  if (home.empty() && end == 1) refuse("{}: there is no home directory for its ~; set HOME", path);
  return home.empty() ? path : home + path.substr(end);
}

std::string absolute_path(const std::string& path) {
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute;
}

std::string real_path(const std::string& path) {
  std::error_code error;
  const std::string real = std::filesystem::weakly_canonical(path, error);
  return error ? path : real;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

TemporaryDirectory::TemporaryDirectory()
    : path_(std::filesystem::absolute(std::filesystem::temp_directory_path()) / "kernjit-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) fail_on_path("create", path_);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace kjit
