// How a call is cut into work tiles. The library includes this too, to fill it in.
//
// A work tile is an M block of one sequence and one pack of heads, with its share of the keys. A pack is
// query heads of one KV head, whose rows are interleaved query by query (packed GQA).
#pragma once

#include "device/divisor.h"

namespace kj::attention {

inline constexpr int kPlanThreads = 256;
inline constexpr int kClassifyThreads = 256;
inline constexpr int kCombineThreads = 128;
inline constexpr int kCombineColumns = 8;  // of one thread
inline constexpr int kCombineLanes = 8;    // the most that share the splits of those columns

// A row's exponentials sum to `sum` times e^row_max. A log-sum-exp would lose the sum beside a huge max.
struct alignas(8) Partial {
  float row_max;
  float sum;
};

struct Lengths {
  int batch;
  int queries;
  int keys;
  int first_query;  // in a varlen tensor
  int first_key;
};

// A sequence's partials go by query, then by head, then by split.
struct Split {
  u16 index;
  u16 count;
  u32 first_partial;  // of the sequence
};

// It stands for one work tile of each pack.
struct alignas(16) PlannedTile {
  Lengths lengths;
  int first_row;
  Split split;
};

// A query whose rows Combine has to finish.
struct alignas(16) SplitToken {
  int batch;
  int token;
  u32 splits;
  u32 first_partial;
};

// What the plan kernel leaves in the workspace, ahead of its two lists.
struct alignas(16) Plan {
  u32 tiles;
  u32 split_tokens;
  u32 swizzle_packs;  // an L2 swizzle group: the list is run once for each so many packs
  u32 taken;          // counts the work tiles that persistent blocks have taken after their first
};

// What the plan kernel needs to know of the kernel that it plans for.
struct PlanTerms {
  int tile_rows;
  int pack;
  int most_keys;  // that one work tile sees, which a window limits
  u32 most_tiles;
  u32 most_partials;
  // The PlannedTiles that split-KV aims for, if all are of a few rows, and if all are of many.
  float narrow_tiles;
  float wide_tiles;
  float swizzle_keys;  // of all the packs of a swizzle group
};

enum class TileClass : u8 { masked, unmasked, mixed };

// What the mask tensor does to each tile, by sequence, pack, M block and KV tile. An axis along which the
// mask is broadcast has one position.
struct MaskTiles {
  TileClass* classes;  // null where finding them would not pay
  u32 sequences, packs, m_blocks, kv_tiles;
  u32 tile_rows, pack, tile_keys;
};

// The order of a persistent grid's work tiles where there is no plan: by L2 swizzle group, then by M block,
// then by pack.
struct TileOrder {
  Divisor32 group_tiles;
  Divisor32 group_packs;  // over the batch
  Divisor32 last_group_packs;
  Divisor32 sequence_packs;
  u32 last_group;
  // Those after these, too few for a round of the grid, are each cut into `parts` for fewer consumers.
  u32 whole_tiles;
  u32 parts;
};

struct Schedule {
  u32 blocks;          // of a persistent grid
  u32 combine_blocks;  // likewise
  u32 splits;          // the most of split-KV
  u32 least_keys;      // of a split
  float* partial_out;
  Partial* partials;

  // Without a plan, work tiles follow from their index alone.
  u32 work_tiles;
  u32 m_blocks;  // of one pack: in a sequence, or in all of them with cu_seqlens_q
  TileOrder order;
  u32 unsplit_sequences;  // so many at the batch's start have one work tile for each pack
  u32 shared_splits;      // if not 0, see shared_splits.h

  Plan* plan;
  PlannedTile* tiles;
  SplitToken* split_tokens;
  PlanTerms terms;

  MaskTiles mask_tiles;
};

}  // namespace kj::attention
