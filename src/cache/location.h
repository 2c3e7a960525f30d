// Which directories a cache may trust. Entries are code, so nobody else may be able to put one there.
#pragma once

#include <string>

namespace kjit {

// The writable directory for a setting, where empty means the default. Under a world-writable directory it is
// a private subdirectory. Throws if there is no safe place. Creates nothing.
std::string choose_cache_directory(const std::string& setting);

// Creates what choose_cache_directory gave for `setting`, and checks that nobody else did so first.
void create_cache_directory(const std::string& setting, const std::string& chosen);

bool is_world_writable(const std::string& path);

}  // namespace kjit
