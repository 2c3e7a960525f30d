// A mixed tile of the mask tensor, which TMA brings to shared memory as bytes.
#pragma once

#include "attention/mask_tiles.h"
#include "device/tma.h"

namespace kj::attention {

template <class Mask, int kBlockM, int kBlockN>
struct MaskStage {
  using Tile = SwizzledTile<u8, kBlockM>;
  static constexpr int kTiles = ceil_div(kBlockN * sizeof(Mask), Tile::kColumns);

  Tile tiles[kTiles];

  // By one thread. The map's box has `rows` rows.
  KJ_DEVICE void load(const TensorMap& map, int rows, int batch, const Row& first, int key, Mbarrier& full) {
    full.arrive_expect_tx(kTiles * rows * Tile::kColumns);
    KJ_UNROLL
    for (int i = 0; i < kTiles; ++i)
      tma_load(tiles + i, map, full, key * sizeof(Mask) + i * Tile::kColumns, first.head, first.query, batch);
  }

  // What it adds to the score at `lane_column` + `column`. Two columns from an even one take one load.
  KJ_DEVICE float value(u32 row, u32 lane_column, u32 column) const {
    using Pair = Choose<sizeof(Mask) == 4, u64, Choose<sizeof(Mask) == 2, u32, u16>>;
    const u32 byte = column / 2 * sizeof(Pair);
    const u32 place = (byte % Tile::kColumns) ^ (lane_column * sizeof(Mask) ^ row % 8 * 16);
    const Pair pair = *reinterpret_cast<const Pair*>(&tiles[byte / Tile::kColumns].at[row][place]);
    if constexpr (kSame<Mask, boolean>) {
      return (pair >> column % 2 * 8 & 0xFF) == 0 ? masked_score() : 0.0F;
    } else if constexpr (kSame<Mask, f32>) {
      return float_from_bits(pair >> column % 2 * 32);
    } else {
      return Vector<Mask, 2>{{pair}}.floats()[column % 2];
    }
  }
};

}  // namespace kj::attention
