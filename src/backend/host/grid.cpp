#include "backend/host/grid.h"

#include <algorithm>
#include <map>
#include <optional>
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

class Block {
 public:
  Block(kj::host::Entry kernel, const Launch& launch, int wave_size)
      : wave_size_(wave_size),
        stacks_(std::make_unique_for_overwrite<std::byte[]>(launch.threads *
                                                            kFiberStackSpacing)),  // NOLINT(*-c-arrays)
        threads_(launch.threads) {
    for (uint32_t index = 0; index < launch.threads; ++index) {
      GpuThread& thread = threads_[index];
      static_cast<kj::host::Thread&>(thread) = {index, 0, 0, sync_block, read_lane, shared};
      thread.block = this;
      const std::span stack(stacks_.get() + index * kFiberStackSpacing, kFiberStackBytes);
      thread.fiber.emplace(stack, [this, kernel, &thread, args = launch.args] {
        while (!closing_) {
          kernel(args, &thread);
          thread.wait(Wait::finished);
        }
      });
    }
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  // After a divergence some threads are still inside the kernel: they run on to its end without waiting.
  ~Block() {
    closing_ = true;
    for (GpuThread& thread : threads_) thread.fiber->resume();
  }

  // Each wave gets all the way to a barrier before the next one starts, so a missing barrier shows.
  void run(uint32_t x, uint32_t y) {
    // Shared memory starts as NaNs, not as what the last block left.
    for (auto& [name, bytes] : shared_) std::fill(bytes.begin(), bytes.end(), std::byte{0xFF});
    for (GpuThread& thread : threads_) {
      thread.block_x = x;
      thread.block_y = y;
    }
    Wait reached = Wait::barrier;
    while (reached == Wait::barrier) {
      for (size_t first = 0; first < threads_.size(); first += wave_size_) {
        const Wait wait =
            run_wave(std::span(threads_).subspan(first, std::min(wave_size_, threads_.size() - first)));
        if (first != 0 && wait != reached)
          fail(KJ_ERROR_DEVICE, "part of a block left while the rest was at a barrier");
        reached = wait;
      }
    }
  }

 private:
  enum class Wait : uint8_t { shuffle, barrier, finished };

  struct GpuThread : kj::host::Thread {
    Block* block = nullptr;
    std::optional<Fiber> fiber;
    Wait waiting = Wait::finished;
    uint32_t source_lane = 0;
    float offered = 0;
    float received = 0;

    void wait(Wait what) {
      waiting = what;
      if (!block->closing_) fiber->suspend();
    }
  };

  static Wait run_wave(std::span<GpuThread> lanes) {
    while (true) {
      for (GpuThread& lane : lanes) lane.fiber->resume();
      const Wait wait = lanes[0].waiting;
      for (GpuThread& lane : lanes) {
        if (lane.waiting != wait || (wait == Wait::shuffle && lane.source_lane >= lanes.size())) {
          fail(KJ_ERROR_DEVICE, "the lanes of a wave diverged at a shuffle or a barrier (thread {})",
               lane.index);
        }
        if (wait == Wait::shuffle) lane.received = lanes[lane.source_lane].offered;
      }
      if (wait != Wait::shuffle) return wait;
    }
  }

  static void sync_block(kj::host::Thread* self) { static_cast<GpuThread*>(self)->wait(Wait::barrier); }

  static float read_lane(kj::host::Thread* self, float offered, uint32_t lane) {
    auto& thread = *static_cast<GpuThread*>(self);
    thread.offered = offered;
    thread.source_lane = lane;
    thread.wait(Wait::shuffle);
    return thread.received;
  }

  // Each variable is an allocation of its own, so that AddressSanitizer sees an overrun.
  static void* shared(kj::host::Thread* self, const void* name, uint32_t bytes) {
    return static_cast<GpuThread*>(self)
        ->block->shared_.try_emplace(name, bytes, std::byte{0xFF})
        .first->second.data();
  }

  size_t wave_size_;
  bool closing_ = false;
  std::unique_ptr<std::byte[]> stacks_;  // NOLINT(*-c-arrays)
  std::vector<GpuThread> threads_;
  std::map<const void*, std::vector<std::byte>> shared_;
};

}  // namespace

void run_grid(kj::host::Entry kernel, const Launch& launch, int wave_size) {
  Block block(kernel, launch, wave_size);
  for (uint32_t y = 0; y < launch.blocks[1]; ++y) {
    for (uint32_t x = 0; x < launch.blocks[0]; ++x) block.run(x, y);
  }
}

}  // namespace kjit::host
