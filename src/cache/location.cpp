#include "cache/location.h"

#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "core/file.h"

namespace kjit {
namespace {

std::string user_cache_root() {
  // The XDG specification says to ignore a relative path.
  if (std::string root = environment("XDG_CACHE_HOME"); root.starts_with('/')) return root;
  if (const std::string home = environment("HOME"); !home.empty()) return home + "/.cache";
  fail(KJ_ERROR_SYSTEM, "none of KERNJIT_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
}

std::string private_subdirectory(const std::string& shared) {
  std::string path = format("{}/kernjit-{}", shared, geteuid());
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0 && (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
                                            (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)) {
    fail(KJ_ERROR_SYSTEM, "{} is not a directory that only this user can write to", path);
  }
  return path;
}

}  // namespace

std::string choose_cache_directory(const std::string& setting) {
  if (setting.empty() && is_world_writable(user_cache_root())) return private_subdirectory(user_cache_root());
  const std::string path = setting.empty() ? user_cache_root() + "/kernjit" : setting;
  return is_world_writable(path) ? private_subdirectory(path) : path;
}

void create_cache_directory(const std::string& setting, const std::string& chosen) {
  // A directory that the user named may be meant for a group.
  make_directories(chosen, chosen == setting ? 0775 : 0700);
  if (choose_cache_directory(setting) != chosen) {
    fail(KJ_ERROR_SYSTEM, "{} has become world-writable", chosen);
  }
}

bool is_world_writable(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && (status.st_mode & S_IWOTH) != 0;
}

}  // namespace kjit
