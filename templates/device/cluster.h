// Thread-block clusters, whose blocks run together and write to one another's shared memory.
// NVIDIA has them from sm_90, and the host emulates them.
#pragma once

#include "device/types.h"

namespace kj {

// Shared memory that each block of a cluster has, and that is filled once a turn, one letter to each place.
//
// - One thread calls `open`, and then the whole cluster passes cluster_arrive and cluster_wait.
// - `send` writes to the same box in another block.
// - The whole block calls `await_letters`, which returns once every place is filled.
template <class Letter, int kPlaces>
struct alignas(16) Mailbox {
  Letter letters[kPlaces];
  u64 barrier;

#ifdef __CUDA_ARCH__
  KJ_DEVICE void open(u32 turn) {
    if (turn == 0)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&barrier)) : "memory");
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
        "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(&barrier)),
        "n"(sizeof letters)
        : "memory");
  }

  // The store counts its own bytes off the barrier, so it needs no fence that would wait for other accesses.
  KJ_DEVICE void send(u32 block, u32 place, const Letter& letter) {
    const float* words = reinterpret_cast<const float*>(&letter);
    const u32 destination = address_in(block, letters + place);
    const u32 counter = address_in(block, &barrier);
    if constexpr (sizeof(Letter) == 16) {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
              destination),
          "r"(counter), "f"(words[0]), "f"(words[1]), "f"(words[2]), "f"(words[3])
          : "memory");
    } else {
      KJ_UNROLL
      for (u32 word = 0; word < sizeof(Letter) / 4; ++word) {
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(
                         destination + 4 * word),
                     "r"(counter), "f"(words[word])
                     : "memory");
      }
    }
  }

  KJ_DEVICE void await_letters(u32 turn) {
    for (u32 complete = 0; complete == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
          : "=r"(complete)
          : "r"(shared_address(&barrier)), "r"(turn % 2)
          : "memory");
    }
  }

 private:
  static KJ_DEVICE u32 address_in(u32 block, const void* own) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(own)), "r"(block));
    return remote;
  }
#else
  void open(u32 /*turn*/) {}
  void send(u32 block, u32 place, const Letter& letter) {
    host::shared_of<Mailbox>(block).letters[place] = letter;
  }
  void await_letters(u32 /*turn*/) { host::sync_cluster(); }
#endif
};

#ifdef __CUDA_ARCH__
KJ_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
KJ_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// After it, each block sees what the others wrote to their shared memory before it.
KJ_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
  asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

// The four floats at the same place of another block's shared memory.
KJ_DEVICE void load_from_block(float (&to)[4], u32 block, const float* own) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %4, %5; "
      "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote]; }"
      : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
      : "r"(shared_address(own)), "r"(block)
      : "memory");
}
#else
inline void cluster_arrive() {}
inline void cluster_wait() { host::sync_cluster(); }
#endif

}  // namespace kj
