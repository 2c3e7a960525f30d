// `hopper` and `mla`: persistent and warp-specialized, with a producer warpgroup that feeds the consumers.
//
// In `hopper`, each consumer has 64 rows, and K and V have a ring of stages each. In `mla` (kOneRing), two
// consumers have the same 64 rows and half of V's columns each, and a V that lies in K is not loaded again.
#pragma once

#include "attention/hopper_consumer.h"
#include "attention/hopper_producer.h"

namespace kj::attention {

template <class Config, class Expression, class Atom>
struct Hopper {
  using Args = HopperArgs;
  static constexpr int kThreads = (1 + Config::kConsumers) * kWarpgroupSize;
  static constexpr int kBlocksPerSm = 1;

  static KJ_DEVICE void run(const Args& args) {
    using OwnScores = Scores<Config, Expression>;
    using Storage = HopperStorage<Config, Atom, OwnScores::kMasked>;
    auto& storage = large_shared<Storage, Config::kSharedBytes>();
    // Meanwhile the producer finds the first work tile.
    if (thread_index() == kWarpgroupSize) storage.init();
    if (thread_index() == kWaveSize) {
      prefetch_tensor_map(args.q);
      if (!Storage::gathers(args)) {
        prefetch_tensor_map(args.k);
        prefetch_tensor_map(args.v);
      }
    }
    sync_warp();
    pdl_wait();

    // TMA alone takes the fewest.
    constexpr int kProducerRegisters = Config::kConsumers == 3                ? 32
                                       : Config::kGathers || Storage::kHasRaw ? 56
                                                                              : 40;
    const int warpgroup = uniform(thread_index() / kWarpgroupSize);
    if (warpgroup == 0) {
      set_max_registers<Config::kConsumers, true, kProducerRegisters>();
      Producer<Config, Storage, OwnScores>(args, storage).run();
    } else {
      set_max_registers<Config::kConsumers, false, kProducerRegisters>();
      Consumer<Config, Atom, Storage, OwnScores>(args, storage, warpgroup - 1).run();
    }
  }
};

}  // namespace kj::attention
