// TMA: Hopper's asynchronous copies of a tensor's boxes to shared memory.
#pragma once

#include "device/pipeline.h"
#include "device/vector.h"

namespace kj {

// Rows of 128 bytes with the 128B swizzle, as TMA writes them and wgmma reads them.
template <class T, int kRows>
struct alignas(1024) SwizzledTile {
  static constexpr int kColumns = 128 / sizeof(T);
  T at[kRows][kColumns];

  // 16 bytes, to where TMA would have put them.
  KJ_DEVICE void write(u32 row, u32 column, const Vector<T, kColumns / 8>& chunk) {
    struct alignas(16) Aligned {
      Vector<T, kColumns / 8> chunk;
    };
    reinterpret_cast<Aligned*>(at[row])[column / (kColumns / 8) ^ row % 8] = {chunk};
  }
};

// After plain stores to shared memory that wgmma or TMA will read.
KJ_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KJ_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Starts to copy the map's box at these positions, fastest first. What lies outside the tensor comes as
// zeros.
KJ_DEVICE void tma_load(void* destination, const TensorMap& map, Mbarrier& barrier, int x, int y, int z,
                        int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
      "%6}], [%2];" ::"r"(shared_address(destination)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

// The same, to this place and this barrier in each of a cluster's kBlocks.
template <int kBlocks>
KJ_DEVICE void tma_multicast(void* destination, const TensorMap& map, Mbarrier& barrier, int x, int y, int z,
                             int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, "
      "{%3, %4, %5, %6}], [%2], %7;" ::"r"(shared_address(destination)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z), "r"(w), "h"(u16{(1 << kBlocks) - 1})
      : "memory");
}

KJ_DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// tma_load with a cache hint. Even one of normal priority would slow the reads that many SMs share.
KJ_DEVICE void tma_load(void* destination, const TensorMap& map, Mbarrier& barrier, int x, int y, int z,
                        int w, Reuse reuse) {
  if (reuse == Reuse::normal) return tma_load(destination, map, barrier, x, y, z, w);
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, "
      "{%3, %4, %5, %6}], [%2], %7;" ::"r"(shared_address(destination)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z), "r"(w), "l"(evict_first())
      : "memory");
}

}  // namespace kj
