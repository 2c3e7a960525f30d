// Producer and consumer pipelines through shared memory, on mbarriers.
#pragma once

#include "device/warpgroup.h"

namespace kj {

// Once, between the inits of mbarriers and the block's barrier.
KJ_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Completes a phase whenever all its arrivals and all the bytes it was told to expect are there.
struct Mbarrier {
  u64 state;

  KJ_DEVICE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  KJ_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // At the same barrier in this block of the cluster.
  KJ_DEVICE void arrive_in(u32 block) {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, "
        "[remote]; }" ::"r"(shared_address(this)),
        "r"(block)
        : "memory");
  }

  // Arrives once this thread's cp.async copies so far have landed.
  KJ_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  KJ_DEVICE void arrive_expect_tx(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  KJ_DEVICE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra "
        "again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// A role's place in a Pipeline.
template <int kStages>
struct PipelineState {
  u32 stage = 0;
  u32 phase = 0;

  KJ_DEVICE void advance() {
    if (++stage < kStages) return;
    stage = 0;
    phase ^= 1;
  }
};

// Hands each of kStages buffers from one producer to the consumers' warps, and back. One lane releases what
// only tensor cores have read. What lanes read themselves, each releases, which lets racecheck see the
// order.
template <int kStages, bool kLanesRead = false>
struct Pipeline {
  Mbarrier full[kStages];
  Mbarrier empty[kStages];

  // By one thread, before a barrier of the block.
  KJ_DEVICE void init(int consumer_warps, int producer_arrivals = 1) {
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].init(producer_arrivals);
      empty[stage].init(consumer_warps * (kLanesRead ? kWaveSize : 1));
    }
  }

  // Gives the barrier that the producer arrives at.
  KJ_DEVICE Mbarrier& wait_empty(const PipelineState<kStages>& at) {
    empty[at.stage].wait(at.phase ^ 1);
    return full[at.stage];
  }

  KJ_DEVICE void wait_full(const PipelineState<kStages>& at) { full[at.stage].wait(at.phase); }

  KJ_DEVICE void release(PipelineState<kStages>& at) {
    sync_warp();
    if (kLanesRead || lane_index() == 0) empty[at.stage].arrive();
    at.advance();
  }

  // For a stage that the producers of all kBlocks of a cluster write. `init` counts the consumers of all.
  template <int kBlocks>
  KJ_DEVICE void release_in_cluster(PipelineState<kStages>& at) {
    if constexpr (kBlocks == 1) {
      release(at);
    } else {
      sync_warp();
      if (lane_index() < kBlocks) empty[at.stage].arrive_in(lane_index());
      at.advance();
    }
  }
};

}  // namespace kj
