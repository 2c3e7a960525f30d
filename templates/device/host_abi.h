// What a kernel compiled for the CPU sees of the fiber that runs it. The host back end includes this too.
#pragma once

#include "device/types.h"

namespace kj::host {

// What one lane shows the others in a shuffle, a vote or a matrix instruction.
struct Offer {
  u32 words[16];
};

struct Thread {
  u32 index;
  u32 block_x;
  u32 block_y;
  u32 block_in_cluster;
  // Each of these suspends the fiber until its cluster, its block or its wave has arrived.
  void (*sync_cluster)(Thread* self);
  void (*sync_block)(Thread* self);
  const Offer* (*show_wave)(Thread* self, const Offer* own);  // gives every lane's, until the next wait
  // A block's storage for the variable that `name` identifies.
  void* (*shared)(Thread* self, u32 block_in_cluster, const void* name, u32 bytes);
};

using Entry = void (*)(const void* args, Thread* self);

}  // namespace kj::host
