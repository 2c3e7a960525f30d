// What a kernel compiled for the CPU sees of the fiber that runs it. The host back end includes this too.
#pragma once

#include "device/types.h"

namespace kj::host {

struct Thread {
  u32 index;
  u32 block_x;
  u32 block_y;
  u32 block_in_cluster;
  // Each of these suspends the fiber until its cluster, its block or its wave has arrived.
  void (*sync_cluster)(Thread* self);
  void (*sync_block)(Thread* self);
  float (*read_lane)(Thread* self, float offered, u32 lane);
  // A block's storage for the variable that `name` identifies.
  void* (*shared)(Thread* self, u32 block_in_cluster, const void* name, u32 bytes);
};

using Entry = void (*)(const void* args, Thread* self);

}  // namespace kj::host
