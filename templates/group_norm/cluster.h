// `cluster`: the blocks of a cluster share a panel, and send one another their partials.
#pragma once

#include "device/cluster.h"
#include "group_norm/kernels.h"

namespace kj::group_norm {

template <class Config>
struct Cluster : Panel<Config> {
  using Base = Panel<Config>;
  static constexpr int kBlocks = Config::kBlocks;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    if (block_index() >= args.blocks) return;
    const Place place = Base::place_of(args, kBlocks);
    Base::normalize(args, place, [&](auto& share, float unit, u32 turn) {
      auto& mailbox = shared<Mailbox<Moments, Base::kGroups * kBlocks>>();
      if (thread_index() == 0) mailbox.open(turn);
      cluster_arrive();
      const Moments own = Base::block_total(share, unit);
      share.load_weights();

      const u32 first_letter = Base::group() * kBlocks;
      cluster_wait();
      for (u32 block = Base::lane(); block < kBlocks && Base::group() < Base::kGroups; block += Base::kCrew) {
        mailbox.send(block, first_letter + place.part, own);
      }
      mailbox.await_letters(turn);
      return Base::merge(kBlocks, [&](u32 part) { return mailbox.letters[first_letter + part]; });
    });
  }
};

}  // namespace kj::group_norm
