// A runtime's settings, with the environment and the defaults filled in. docs/settings.md lists them.
#pragma once

#include "cache/cache.h"

namespace kjit {

struct Settings {
  CacheSettings cache;
  std::vector<std::string> tuning;
  std::string record;
  std::string nvrtc;
  std::string hiprtc;
  std::string cxx;
  kj_miss_policy on_miss = KJ_ON_MISS_COMPILE;
  Log log;
  // A model needs a few dozen. At about 10 KiB each, this many keep a runaway caller to tens of MiB.
  uint64_t max_kernels = 4096;
  bool check_indices = false;
};

// Paths become absolute, so that a later change of directory does not move them.
Settings resolve_settings(const kj_settings& given);

// `name` is the flag or variable that gave the text. 0 and "none" mean no cap.
uint64_t parse_cache_cap(std::string_view name, std::string_view text);

}  // namespace kjit
