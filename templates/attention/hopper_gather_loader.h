// The Hopper loader that gathers rows with cp.async, where pages are too small for TMA or rows not aligned
// enough: see hopper_tma_loader.h.
#pragma once

#include "attention/hopper_tma_loader.h"
#include "device/cp_async.h"

namespace kj::attention {

template <class Config, class Storage>
class GatherKvLoader {
  using Kv = typename Config::Kv;

 public:
  KJ_DEVICE GatherKvLoader(const Args& args, const typename Storage::Work& work, int tile)
      : first_token_(work.sequence.first_key + work.sequence.tile_start(tile)),
        rows_(clamp(work.sequence.keys - work.sequence.tile_start(tile), 0, Config::kBlockN)),
        head_(work.kv_head()) {
    const Sequence<Config>& sequence = work.sequence;
    KJ_UNROLL
    for (int i = 0; i < kLookups; ++i) {
      const int row = i * kWaveSize + lane_index();
      outers_[i] = sequence.batch;
      if constexpr (Config::kPageSize != 0)
        outers_[i] = row < rows_ ? sequence.block_table(args).page_of(sequence.batch, first_token_ + row) : 0;
    }
  }

  template <int kTiles, bool kRaw, class Tile>
  KJ_DEVICE void load(Tile* stage, Mbarrier& full, const KvOperand& from, Storage& /*storage*/,
                      u32& /*zeroed*/) const {
    const View& view = from.view;
    // An aligned fp8 cache is only sure to have its rows at multiples of 8 bytes.
    const u64 bits =
        reinterpret_cast<u64>(view.data) | view.outer_stride | view.head_stride | view.token_stride;
    if (sizeof(Kv) == 1 && (!Config::kGathers || bits % 16 != 0)) {
      if constexpr (sizeof(Kv) == 1) copy<kTiles, 8>(stage, from);
    } else {
      copy<kTiles, 16>(stage, from);
    }
    full.arrive_after_copies();
    if (lane_index() == 0) full.arrive();
  }

 private:
  static constexpr int kLookups = ceil_div(Config::kBlockN, kWaveSize);

  // Each lane finds one row of every 32, and passes its address to the lanes that copy it.
  template <int kTiles, int kBytes, class Tile>
  KJ_DEVICE void copy(Tile* stage, const KvOperand& from) const {
    constexpr u32 kPiece = kBytes / sizeof(Kv);
    constexpr u32 kLanesPerRow = Tile::kColumns / kPiece;
    constexpr bool kWholeTiles =
        (Config::kHeadDim | Config::kHeadDimV | Storage::kBlockDv) % Tile::kColumns == 0 &&
        Config::kHeadDimV % Storage::kBlockDv == 0;
    const u32 piece = lane_index() % kLanesPerRow;
    const int column = from.first_column + piece * kPiece;
    KJ_UNROLL
    for (int i = 0; i < kLookups; ++i) {
      u32 token = first_token_ + i * kWaveSize + lane_index();
      if constexpr (Config::kPageSize != 0) token = kv::BlockTable<Config::kPageSize>::slot_in_page(token);
      const auto found = reinterpret_cast<u64>(address_in<Kv>(from.view, outers_[i], head_, token));
      // Unrolled, the rare 8-byte copies would hold more addresses than there are registers.
#pragma unroll(kBytes == 16 ? kWaveSize : 2)
      for (int first = 0; first < lesser(kWaveSize, Config::kBlockN - i * kWaveSize);
           first += kWaveSize / kLanesPerRow) {
        const u32 finder = first + static_cast<u32>(lane_index()) / kLanesPerRow;
        const int row = i * kWaveSize + finder;
        const Kv* source = reinterpret_cast<const Kv*>(__shfl_sync(~0U, found, finder)) + column;
        const u32 place = piece ^ finder % 8 * (16 / kBytes);
        KJ_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          const int offset = tile * Tile::kColumns;
          cp_async<kBytes>(&stage[tile].at[row][place * kPiece], source + offset,
                           row < rows_ && (kWholeTiles || column + offset < from.head_dim));
        }
      }
    }
  }

  int first_token_;
  int rows_;  // that the sequence has
  int head_;
  int outers_[kLookups];
};

}  // namespace kj::attention
