#include "offline/inspect.h"

#include "core/error.h"

namespace kjit {

std::vector<Inspected> inspect(const CacheDirectory& directory) {
  std::vector<Inspected> all;
  for (const StoredFile& file : directory.scan()) {
    if (file.partial) continue;
    try {
      all.push_back({file, directory.read(file.path), ""});
      std::string().swap(all.back().entry.binary.code);
    } catch (const Error& error) {
      if (!is_file(file.path)) continue;  // it has just been evicted
      all.push_back({file, {}, error.what(), error.status() == KJ_ERROR_INVALID});
    }
  }
  return all;
}

std::vector<CacheDirectory> directories_of(const Cache& cache) {
  std::vector<CacheDirectory> directories = cache.layers();
  if (const auto& writable = cache.writable()) directories.insert(directories.begin(), *writable);
  return directories;
}

}  // namespace kjit
