// The kernel that finds what a mask tensor does to each tile, once for all the heads and sequences that share
// the mask. It has one block for each tile.
#pragma once

#include "attention/mask_tiles.h"

namespace kj::attention {

template <class Config>
class ClassifyMask {
  using Mask = typename Config::Mask;

 public:
  using Args = attention::Args;
  static constexpr int kThreads = kClassifyThreads;

  static KJ_DEVICE void run(const Args& args) {
    const ClassifyMask tile(args);
    pdl_wait();
    // One look by a few threads settles most tiles of a bias, which is then hardly read here.
    u32 seen = 0;
    if constexpr (!kSame<Mask, boolean>) {
      const u32 index = thread_index() * greater(tile.vectors_ / kFirstLooks, 1U) % tile.vectors_;
      seen = any_of_block(thread_index() < kFirstLooks ? tile.look<1>(index) : 0, 0);
    }
    if (seen != kBoth) {
      KJ_NO_UNROLL
      for (u32 index = thread_index(); index < tile.vectors_; index += kAtOnce * kThreads)
        seen |= tile.look<kAtOnce>(index);
      seen = any_of_block(seen, 1);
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
  static constexpr u32 kFirstLooks = 64;
  static constexpr int kAtOnce = 4;  // the vectors that a thread has in flight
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
    vectors_ = vectors_per_row_ * heads_ * (args.mask.token_stride == 0 ? 1 : last_query + 1 - first_.query);
    batch_ = index;
  }

  static KJ_DEVICE u32 any_of_block(u32 seen, u32 turn) {
    struct Votes {
      u32 of[2][kThreads / kWaveSize];
    };
    auto& votes = shared<Votes>().of[turn];
    seen = (any_in_wave((seen & kChanges) != 0) ? kChanges : 0U) |
           (any_in_wave((seen & kKeeps) != 0) ? kKeeps : 0U);
    if (lane_index() == 0) votes[wave_index()] = seen;
    sync_block();
    KJ_UNROLL
    for (const u32 vote : votes) seen |= vote;
    return seen;
  }

  static KJ_DEVICE u32 effect_of(float value) {
    return (value != 0 ? kChanges : 0U) | (value != masked_score() ? kKeeps : 0U);
  }

  static KJ_DEVICE u32 effect_of(const Vector<Mask, kVector>& vector) {
    u32 seen = 0;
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
    return seen;
  }

  // At kCount vectors, kThreads apart. Past the last, that one repeats.
  template <int kCount>
  KJ_DEVICE u32 look(u32 first) const {
    const Mask* starts[kCount];
    u32 lengths[kCount];
    bool are_whole = args_.mask_key_stride == 1;
    KJ_UNROLL
    for (int i = 0; i < kCount; ++i) {
      u32 index = lesser(first + i * kThreads, vectors_ - 1);
      const u32 key = take_axis(index, vectors_per_row_) * kVector;
      const int head = first_.head + take_axis(index, heads_);
      starts[i] =
          mask_at<Mask>(args_, batch_, {static_cast<int>(first_.query + index), head}, first_key_ + key);
      lengths[i] = keys_ - key;
      are_whole = are_whole && lengths[i] >= kVector && reinterpret_cast<u64>(starts[i]) % 16 == 0;
    }
    u32 seen = 0;
    if (are_whole) {
      Vector<Mask, kVector> vectors[kCount];
      KJ_UNROLL
      for (int i = 0; i < kCount; ++i)
        vectors[i] = Vector<Mask, kVector>::template load<kVector, Reuse::normal>(starts[i]);
      KJ_UNROLL
      for (const auto& vector : vectors) seen |= effect_of(vector);
    } else {
      KJ_UNROLL
      for (u32 i = 0; i < kCount * kVector; ++i)
        seen |= effect_of(mask_value(starts[i / kVector] +
                                     lesser(i % kVector, lengths[i / kVector] - 1) * args_.mask_key_stride));
    }
    return seen;
  }

  const Args& args_;
  int batch_;
  Row first_;
  u32 heads_;
  u32 first_key_;
  u32 keys_;
  u32 vectors_per_row_;
  u32 vectors_;
};

}  // namespace kj::attention
