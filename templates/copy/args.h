// The arguments of the copy kernel. The library includes this too, to fill them in.
#pragma once

#include "device/types.h"

namespace kj {

inline constexpr int kCopyThreads = 256;

struct CopyArgs {
  const void* source;
  void* destination;
  u64 vectors;  // of 16 bytes
};

}  // namespace kj
