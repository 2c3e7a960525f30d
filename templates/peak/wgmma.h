// The same for wgmma, in its widest shape and with both operands in shared memory.
#pragma once

#include "device/tma.h"
#include "peak/peak.h"

namespace kj::peak {

template <class Config, class Atom>
struct OfWarpgroupAtom {
  using Args = peak::Args;
  static constexpr int kThreads = peak::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    constexpr int kN = 256;
    using Tile = SwizzledTile<bf16, kN>;
    static_assert(kThreads == kN && 2 * 2 * Atom::kM * kN * Tile::kColumns == kFlopsPerRound);
    Tile& tile = shared<Tile>();
    for (bf16& element : tile.at[thread_index()]) element = {};
    fence_proxy_async();
    sync_block();

    const typename Atom::Descriptor operand(&tile);
    float acc[Atom::Layout::values_in(kN)] = {};
    KJ_NO_UNROLL
    for (u32 round = 0; round < args.rounds; ++round) {
      Atom::fence();
      KJ_UNROLL
      for (int byte = 0; byte < 2 * Tile::kColumns; byte += Atom::kKBytes)
        Atom::mma_ss(acc, operand + byte, operand + byte, 1);
      Atom::commit();
      Atom::template wait<1>();
    }
    Atom::template wait<0>();
    Atom::fence_operand(acc);
    store_sum(args, acc);
  }
};

}  // namespace kj::peak
