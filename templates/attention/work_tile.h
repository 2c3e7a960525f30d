// A work tile, from the plan or from its place in the call: see schedule_args.h.
#pragma once

#include "attention/mask_tiles.h"
#include "attention/shared_splits.h"

namespace kj::attention {

// kRows rows of kPack heads.
template <class Config, int kRows, int kPack>
struct WorkTile {
  Sequence<Config> sequence;
  int first_head;
  Range tiles;  // of keys
  Split split;

  static KJ_DEVICE u32 packs(const Args& args) { return static_cast<u32>(args.heads) / kPack; }

  static KJ_DEVICE bool is_planned(const Args& args) {
    return Config::kVarlen && Config::kSplitKv && args.schedule.plan != nullptr;
  }

  static KJ_DEVICE bool shares_splits(const Args& args) {
    return Config::kVarlen && Config::kSplitKv && args.schedule.shared_splits != 0;
  }

  // For an index below shared_splits * packs. The tile may not exist.
  static KJ_DEVICE WorkTile of_shared_splits(const Args& args, u32 index) {
    const u32 pack = take_axis(index, packs(args));
    const SplitShare share =
        find_split_share(args, [&](const SplitShare& one) { return index - one.first < one.count; });
    return of(args, {share.lengths, 0, share.split(args, index - share.first)}, pack);
  }

  // For an index below plan.tiles * packs.
  static KJ_DEVICE WorkTile planned(const Args& args, const Plan& plan, u32 index) {
    const u32 in_group = take_axis(index, plan.swizzle_packs);
    const PlannedTile tile = args.schedule.tiles[take_axis(index, plan.tiles)];
    return of(args, tile, index * plan.swizzle_packs + in_group);
  }

  // With cu_seqlens_q, `batch` is 0 and `m_block` counts through all sequences. The tile may not exist.
  static KJ_DEVICE WorkTile unplanned(const Args& args, int batch, u32 pack, int m_block, u32 split) {
    if (Config::kVarlen && args.cu_seqlens_q != nullptr) batch = find_sequence(args, m_block);
    const Lengths lengths = lengths_of<Config::kVarlen>(args, batch);
    const int rows = lengths.queries * kPack;
    const int first_row = Config::kVarlen && (m_block < 0 || m_block > rows / kRows) ? rows : m_block * kRows;
    const bool splits = Config::kSplitKv && args.schedule.splits > 1;
    return of(args, {lengths, first_row, splits ? unplanned_split(args, lengths, split) : Split{0, 1, 0}},
              pack);
  }

  KJ_DEVICE bool exists() const { return has_row(0) && split.index < split.count; }
  KJ_DEVICE bool has_row(int nth) const { return sequence.first_row + nth < sequence.queries * kPack; }
  KJ_DEVICE int kv_head() const { return static_cast<u32>(first_head) / Config::kGqaGroup; }

  KJ_DEVICE Row row(u32 nth) const {
    const u32 place = sequence.first_row + nth;
    return {static_cast<int>(place / kPack), static_cast<int>(first_head + place % kPack)};
  }

  KJ_DEVICE int last_query() const { return lesser(row(kRows - 1).query, sequence.queries - 1); }

  KJ_DEVICE MaskTileRow mask_tiles(const Args& args) const {
    if constexpr (!kPresent<typename Config::Mask>) return {MaskTiles{}, 0, 0, 0};
    return {args.schedule.mask_tiles, static_cast<u32>(sequence.batch), static_cast<u32>(first_head) / kPack,
            static_cast<u32>(sequence.first_row) / kRows};
  }

 private:
  static KJ_DEVICE WorkTile of(const Args& args, const PlannedTile& tile, u32 pack) {
    WorkTile work{{tile.lengths, tile.first_row, 0}, static_cast<int>(pack * kPack), {}, tile.split};
    work.sequence.move_origin_to(args, work.row(0).query);
    work.tiles = work.sequence.tiles_of(args, work.row(0).query, work.last_query());
    if (tile.split.count > 1) work.tiles = share_of(work.tiles, tile.split);
    return work;
  }

  static KJ_DEVICE Range share_of(const Range& tiles, const Split& split) {
    const u32 count = greater(tiles.end - tiles.begin, 0);
    const auto border = [&](u32 nth) {
      return tiles.begin + static_cast<int>(nth * (count / split.count) + lesser(nth, count % split.count));
    };
    return {border(split.index), border(split.index + 1)};
  }

  // Sequence b gets the M blocks from rows before it / kRows + b on. That is enough for each, and leaves few
  // blocks idle however the lengths differ. Makes `m_block` count from there.
  static KJ_DEVICE int find_sequence(const Args& args, int& m_block) {
    const auto first_block = [&](int batch) {
      return clamp(args.cu_seqlens_q[batch], 0, args.q_tokens) * kPack / kRows + batch;
    };
    int batch = 0;
    for (int above = args.batch; above - batch > 1;) {
      const int middle = (batch + above) / 2;
      const bool reached = first_block(middle) <= m_block;
      batch = reached ? middle : batch;
      above = reached ? above : middle;
    }
    m_block -= first_block(batch);
    return batch;
  }
};

}  // namespace kj::attention
