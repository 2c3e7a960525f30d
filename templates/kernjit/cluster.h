// Stable: thread-block clusters. On a GPU without them, each block is a cluster of its own.
#pragma once

#include "device/types.h"

namespace kj::cluster {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900

KJ_DEVICE int rank() {
  int own;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(own));
  return own;
}

// After it, each block sees what the others wrote before it.
KJ_DEVICE void sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Another block's instance of `own`, which is what shared() or large_shared() gave.
template <class T>
KJ_DEVICE T& shared_of(int block_rank, T& own) {
  T* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(&own), "r"(block_rank));
  return *other;
}

#elif defined(__CUDA_ARCH__) || defined(__HIP__)

KJ_DEVICE int rank() { return 0; }
KJ_DEVICE void sync() { sync_block(); }

template <class T>
KJ_DEVICE T& shared_of(int /*block_rank*/, T& own) {
  return own;
}

#else

inline int rank() { return static_cast<int>(host::current->block_in_cluster); }
inline void sync() { host::sync_cluster(); }

template <class T>
T& shared_of(int block_rank, T& own) {
  if (&own != &shared<T>()) fault("gave shared_of something other than its own shared()");
  return host::shared_of<T>(block_rank);
}

#endif

}  // namespace kj::cluster
