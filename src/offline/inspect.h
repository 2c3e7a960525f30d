// Reads every entry of a cache, for the commands that list, count and verify them.
#pragma once

#include "cache/cache.h"

namespace kjit {

struct Inspected {
  StoredFile file;
  Entry entry;           // without its code
  std::string damage;    // empty if it is whole
  bool corrupt = false;  // for every reader: not just unreadable to this user or this release
};

std::vector<Inspected> inspect(const CacheDirectory& directory);

// The writable directory, if there is one, and then the layers.
std::vector<CacheDirectory> directories_of(const Cache& cache);

}  // namespace kjit
