// A mask tensor's values, and the classes of its tiles that classify_mask.h has found.
#pragma once

#include "attention/sequence.h"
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

}  // namespace kj::attention
