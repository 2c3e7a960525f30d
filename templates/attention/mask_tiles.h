// What a mask tensor does to each tile. A kernel ahead of attention's own finds that out, once for all the
// heads and sequences that share the mask.
#pragma once

#include "attention/sequence.h"
#include "device/reduce.h"
#include "device/vector.h"

namespace kj::attention {

// What a mask's element adds to its score.
template <class Mask>
KJ_DEVICE float mask_value(const Mask* element) {
  if constexpr (kSame<Mask, boolean>) {
    return element->bits == 0 ? masked_score() : 0.0F;
  } else {
    return value_at(element);
  }
}

template <class Mask>
KJ_DEVICE const Mask* mask_at(const Args& args, int batch, const Row& row, int key) {
  return address_in<Mask>(args.mask, batch, row.head, lesser(row.query, args.max_seqlen_q - 1)) +
         key * args.mask_key_stride;
}

// The classes of one work tile's KV tiles. Where they have not been found, all count as mixed.
class MaskTileRow {
 public:
  KJ_DEVICE MaskTileRow(const MaskTiles& all, u32 batch, u32 pack, u32 m_block)
      : kv_tiles_(all.kv_tiles),
        classes_(all.classes == nullptr ? nullptr
                                        : all.classes + ((lesser(batch, all.sequences - 1) * all.packs +
                                                          lesser(pack, all.packs - 1)) *
                                                             all.m_blocks +
                                                         lesser(m_block, all.m_blocks - 1)) *
                                                            all.kv_tiles) {}

  KJ_DEVICE bool is_known() const { return classes_ != nullptr; }
  KJ_DEVICE TileClass at(u32 tile) const {
    return !is_known() ? TileClass::mixed : tile < kv_tiles_ ? classes_[tile] : TileClass::masked;
  }

 private:
  u32 kv_tiles_;
  const TileClass* classes_;
};

// One block for each tile.
template <class Config>
class ClassifyMask {
  using Mask = typename Config::Mask;

 public:
  using Args = attention::Args;
  static constexpr int kThreads = kClassifyThreads;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    const ClassifyMask tile(args);
    // One look by a few threads settles most mixed tiles, so a bias is hardly read here.
    const u32 vectors = tile.rows_ * tile.vectors_per_row_;
    u32 seen = any_of_block(thread_index() < kFirstLooks
                                ? tile.look(thread_index() * greater(vectors / kFirstLooks, 1U) % vectors)
                                : 0);
    if (seen != kBoth) {
      KJ_UNROLL_BY_4
      for (u32 index = thread_index(); index < vectors; index += kThreads) seen |= tile.look(index);
      seen = any_of_block(seen);
    }
    if (thread_index() == 0) {
      args.schedule.mask_tiles.classes[block_index()] = seen == kBoth      ? TileClass::mixed
                                                        : seen == kChanges ? TileClass::masked
                                                                           : TileClass::unmasked;
    }
  }

 private:
  // A finite bias does both to a score.
  enum Seen : u32 { kChanges = 1, kKeeps = 2, kBoth = 3 };
  static constexpr u32 kFirstLooks = 128;
  static constexpr u32 kVector = 16 / sizeof(Mask);

  explicit KJ_DEVICE ClassifyMask(const Args& args) : args_(args) {
    const MaskTiles& all = args.schedule.mask_tiles;
    u32 index = block_index();
    first_key_ = take_axis(index, all.kv_tiles) * all.tile_keys;
    keys_ = lesser(all.tile_keys, args.max_seqlen_k - first_key_);
    vectors_per_row_ = ceil_div(keys_, kVector);

    const u32 first_row = take_axis(index, all.m_blocks) * all.tile_rows;
    const u32 last_query = lesser<u32>((first_row + all.tile_rows - 1) / all.pack, args.max_seqlen_q - 1);
    first_ = {static_cast<int>(first_row / all.pack),
              static_cast<int>(take_axis(index, all.packs) * all.pack)};
    heads_ = args.mask.head_stride == 0 ? 1 : all.pack;
    rows_ = heads_ * (args.mask.token_stride == 0 ? 1 : last_query + 1 - first_.query);
    batch_ = index;
  }

  static KJ_DEVICE u32 any_of_block(u32 seen) {
    return (any_in_block<kThreads>((seen & kChanges) != 0) ? kChanges : 0U) |
           (any_in_block<kThreads>((seen & kKeeps) != 0) ? kKeeps : 0U);
  }

  static KJ_DEVICE u32 effect_of(float value) {
    return (value != 0 ? kChanges : 0U) | (value != masked_score() ? kKeeps : 0U);
  }

  KJ_DEVICE u32 look(u32 index) const {
    const u32 key = take_axis(index, vectors_per_row_) * kVector;
    const int head = first_.head + take_axis(index, heads_);
    const Mask* start =
        mask_at<Mask>(args_, batch_, {static_cast<int>(first_.query + index), head}, first_key_ + key);
    u32 seen = 0;
    if (args_.mask_key_stride == 1 && key + kVector <= keys_ && reinterpret_cast<u64>(start) % 16 == 0) {
      const auto vector = Vector<Mask, kVector>::template load<kVector, Reuse::normal>(start);
      if constexpr (kSame<Mask, boolean>) {
        KJ_UNROLL
        for (const u32 word : vector.words) {
          const bool has_zero_byte = ((word - 0x01010101) & ~word & 0x80808080) != 0;
          seen |= (has_zero_byte ? kChanges : 0U) | (word != 0 ? kKeeps : 0U);
        }
      } else {
        KJ_UNROLL
        for (const float value : vector.floats().at) seen |= effect_of(value);
      }
    } else {
      KJ_UNROLL
      for (u32 i = 0; i < kVector; ++i)
        seen |= effect_of(mask_value(start + lesser(i, keys_ - key - 1) * args_.mask_key_stride));
    }
    return seen;
  }

  const Args& args_;
  int batch_;
  Row first_;
  u32 heads_;
  u32 rows_;
  u32 first_key_;
  u32 keys_;
  u32 vectors_per_row_;
};

}  // namespace kj::attention
