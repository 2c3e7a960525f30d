#include "backend/search.h"

#include <dlfcn.h>
#include <link.h>

#include "core/error.h"
#include "core/file.h"

namespace kjit {
namespace {

std::vector<std::string>& further_directories() {
  static auto* const directories = new std::vector<std::string>;
  return *directories;
}

std::optional<std::string> ask_loader(const Words& names, int flags) {
  for (const std::string_view name : names) {
    link_map* loaded = nullptr;
    void* handle = dlopen(std::string(name).c_str(), RTLD_LAZY | RTLD_LOCAL | flags);
    if (handle != nullptr && dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0) {
      return loaded->l_name;
    }
  }
  return std::nullopt;
}

std::optional<std::string> first_file(const Words& names, const std::vector<std::string>& directories) {
  for (const std::string& directory : directories) {
    for (const std::string_view name : names) {
      if (std::string path = format("{}/{}", directory, name); is_file(path)) return path;
    }
  }
  return std::nullopt;
}

}  // namespace

void search_also(std::vector<std::string> directories) { further_directories() = std::move(directories); }

std::string locate_library(const Words& names, const std::vector<std::string>& directories) {
  std::vector<std::string> searched = split(environment("LD_LIBRARY_PATH"), ":");
  searched.insert(searched.end(), further_directories().begin(), further_directories().end());
  searched.insert(searched.end(), directories.begin(), directories.end());
  if (auto path = ask_loader(names, RTLD_NOLOAD)) return *path;
  if (auto path = first_file(names, searched)) return *path;
  if (auto path = ask_loader(names, 0)) return *path;
  searched.emplace_back("the dynamic loader's directories");
  fail(KJ_ERROR_UNAVAILABLE, "looked for {} in {}", join(names, " or "), join(searched));
}

std::string locate_program(const Words& names) {
  if (auto path = first_file(names, split(environment("PATH"), ":"))) return *path;
  fail(KJ_ERROR_UNAVAILABLE, "looked for {} in PATH ({})", join(names, " or "), environment("PATH"));
}

std::vector<std::string> sdk_directories(std::initializer_list<const char*> variables,
                                         std::string_view usual_root, std::string_view subdirectory) {
  std::vector<std::string> directories;
  for (const char* variable : variables) {
    if (const std::string root = environment(variable); !root.empty()) {
      directories.push_back(format("{}/{}", expand_home(root), subdirectory));
    }
  }
  directories.push_back(format("{}/{}", usual_root, subdirectory));
  return directories;
}

}  // namespace kjit
