// What a kernel is compiled for. A target is plain data, so it needs no card.
#pragma once

#include <kernjit/kernjit.h>

#include <string>
#include <string_view>

namespace kjit {

struct Target {
  kj_backend backend = KJ_BACKEND_HOST;
  std::string arch;  // "sm_90", "gfx942", "host" or "host_wave64"
  int wave_size = 32;
  std::string card;  // the driver's name for it, or empty; it only selects tuning tables
};

// The same on every supported target.
inline constexpr int kMaxBlockThreads = 1024;

// Takes the suffixes that vendors' tools print, as in "sm_90a" and "gfx942:sramecc+:xnack-", and drops them.
Target parse_target(std::string_view text);

std::string_view backend_name(kj_backend backend);

// "cuda:0", "hip:1", "host", or a back end alone for its current device.
kj_device parse_device(std::string_view text);

}  // namespace kjit
