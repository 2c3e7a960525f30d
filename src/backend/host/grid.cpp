#include "backend/host/grid.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "backend/host/fiber.h"
#include "core/error.h"

namespace kjit::host {
namespace {

// Room for a thread's registers many times over, also with a sanitizer's padding. Untouched pages cost
// nothing.
constexpr size_t kFiberStackBytes = size_t{128} << 10;
// Staggers the stacks, whose busy tops would otherwise all fall into the same cache sets.
constexpr size_t kFiberStackSpacing = kFiberStackBytes + 320;

thread_local int64_t peak_shared_bytes = 0;

// One block, or the blocks of one cluster.
class Cluster {
 public:
  Cluster(kj::host::Entry kernel, const Launch& launch, int wave_size)
      : wave_size_(wave_size),
        block_size_(launch.threads),
        stacks_(
            std::make_unique_for_overwrite<std::byte[]>(block_size_ * launch.cluster * kFiberStackSpacing)),
        threads_(block_size_ * launch.cluster) {
    for (uint32_t index = 0; index < threads_.size(); ++index) {
      GpuThread& thread = threads_[index];
      static_cast<kj::host::Thread&>(thread) = {
          index % launch.threads, 0, 0, index / launch.threads, sync_cluster, sync_block, show_wave, shared};
      thread.cluster = this;
      const std::span stack(stacks_.get() + index * kFiberStackSpacing, kFiberStackBytes);
      thread.fiber = std::make_unique<Fiber>(stack, [this, kernel, &thread, args = launch.args] {
        while (!closing_) {
          kernel(args, &thread);
          thread.wait(Wait::finished);
        }
      });
    }
  }
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  // After a divergence some threads are still inside the kernel: they run on to its end without waiting.
  ~Cluster() {
    closing_ = true;
    for (GpuThread& thread : threads_) thread.fiber->resume();
  }

  // Each block gets all the way to a cluster barrier before the next one starts, and each wave to a block
  // barrier, so a missing one shows.
  void run(uint32_t first_x, uint32_t y) {
    // Shared memory starts as NaNs, not as what the last block left.
    for (auto& [name, bytes] : shared_) std::fill(bytes.begin(), bytes.end(), std::byte{0xFF});
    for (GpuThread& thread : threads_) {
      thread.block_x = first_x + thread.block_in_cluster;
      thread.block_y = y;
    }
    run_parts(threads_, block_size_, Wait::cluster_barrier, [this](std::span<GpuThread> block) {
      return run_parts(block, wave_size_, Wait::barrier,
                       [this](std::span<GpuThread> wave) { return run_wave(wave); });
    });
  }

  [[nodiscard]] int64_t shared_bytes_of_first_block() const {
    int64_t total = 0;
    for (const auto& [name, bytes] : shared_) total += name.first == 0 ? std::ssize(bytes) : 0;
    return total;
  }

 private:
  enum class Wait : uint8_t { shuffle, barrier, cluster_barrier, finished };

  struct GpuThread : kj::host::Thread {
    Cluster* cluster = nullptr;
    std::unique_ptr<Fiber> fiber;
    Wait waiting = Wait::finished;
    const kj::host::Offer* offered = nullptr;

    void wait(Wait what) {
      waiting = what;
      if (!cluster->closing_) fiber->suspend();
    }
  };

  // Runs the parts in turn, again and again while they all stop at `own_barrier`.
  template <class RunPart>
  static Wait run_parts(std::span<GpuThread> threads, size_t part_size, Wait own_barrier, RunPart run_part) {
    Wait reached = own_barrier;
    while (reached == own_barrier) {
      for (size_t first = 0; first < threads.size(); first += part_size) {
        const Wait wait = run_part(threads.subspan(first, std::min(part_size, threads.size() - first)));
        if (first != 0 && wait != reached) {
          fail(KJ_ERROR_DEVICE, "some threads left while the rest were at a barrier");
        }
        reached = wait;
      }
    }
    return reached;
  }

  Wait run_wave(std::span<GpuThread> lanes) {
    while (true) {
      for (GpuThread& lane : lanes) lane.fiber->resume();
      const Wait wait = lanes[0].waiting;
      for (GpuThread& lane : lanes) {
        if (lane.waiting != wait || (wait == Wait::shuffle && lanes.size() != wave_size_)) {
          fail(KJ_ERROR_DEVICE, "the lanes of a wave diverged at a shuffle or a barrier (thread {})",
               lane.index);
        }
        if (wait == Wait::shuffle) offers_[lane.index % wave_size_] = *lane.offered;
      }
      if (wait != Wait::shuffle) return wait;
    }
  }

  static void sync_cluster(kj::host::Thread* self) {
    static_cast<GpuThread*>(self)->wait(Wait::cluster_barrier);
  }
  static void sync_block(kj::host::Thread* self) { static_cast<GpuThread*>(self)->wait(Wait::barrier); }

  static const kj::host::Offer* show_wave(kj::host::Thread* self, const kj::host::Offer* own) {
    auto& thread = *static_cast<GpuThread*>(self);
    thread.offered = own;
    thread.wait(Wait::shuffle);
    return thread.cluster->offers_.data();
  }

  // Each variable is an allocation of its own, so that AddressSanitizer sees an overrun.
  static void* shared(kj::host::Thread* self, uint32_t block, const void* name, uint32_t bytes) {
    return static_cast<GpuThread*>(self)
        ->cluster->shared_.try_emplace({block, name}, bytes, std::byte{0xFF})
        .first->second.data();
  }

  size_t wave_size_;
  size_t block_size_;
  bool closing_ = false;
  std::unique_ptr<std::byte[]> stacks_;
  std::vector<GpuThread> threads_;
  std::array<kj::host::Offer, 64> offers_{};  // of the one wave that is running
  std::map<std::pair<uint32_t, const void*>, std::vector<std::byte>> shared_;
};

}  // namespace

void run_grid(kj::host::Entry kernel, const Launch& launch, int wave_size) {
  Cluster cluster(kernel, launch, wave_size);
  for (uint32_t y = 0; y < launch.blocks[1]; ++y) {
    for (uint32_t x = 0; x < launch.blocks[0]; x += launch.cluster) cluster.run(x, y);
  }
  peak_shared_bytes = std::max(peak_shared_bytes, cluster.shared_bytes_of_first_block());
}

int64_t take_peak_shared_bytes() { return std::exchange(peak_shared_bytes, 0); }

}  // namespace kjit::host
