// A row's team of several blocks. Each has a share of the row that is small enough to stay in its L1.
#pragma once

#include "device/cluster.h"
#include "sample/tally.h"

namespace kj::sample {

template <class Config>
struct ClusterTeam {
  static constexpr int kBlocks = Config::kBlocks;

  // The block's barrier comes first, so no thread is still reading the last turn's letters.
  static KJ_DEVICE Tally total(const Tally& own, u32 turn) {
    const Tally of_block = BlockTeam<Config>::total(own, turn);
    auto& mailbox = shared<Mailbox<Tally, kBlocks>>();
    if (thread_index() == 0) mailbox.open(turn);
    cluster_arrive();
    cluster_wait();
    if (thread_index() < kBlocks) mailbox.send(thread_index(), block_x() % kBlocks, of_block);
    mailbox.await_letters(turn);
    return merged<kBlocks, false>(mailbox.letters);
  }
};

}  // namespace kj::sample
