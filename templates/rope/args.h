// The arguments of RoPE's kernel. The library includes this too, to fill them in.
#pragma once

#include "device/integers.h"

namespace kj::rope {

inline constexpr int kThreads = 128;
inline constexpr int kHeadLanes = 16;
inline constexpr int kHeadsPerBlock = kThreads / kHeadLanes;

enum Role { kQuery, kKey, kValue, kRoles };
enum Sections { kOnePosition, kSectionsInRuns, kSectionsInTurn };

// Strides count elements.
struct Heads {
  void* data;
  i64 token_stride;
  i64 head_stride;
};

// One of q, k and v.
struct Stream {
  Heads in;
  Heads out;    // or null
  Heads cache;  // or null. Its tokens are those of a page.
  i64 page_stride;
  const void* norm_weight;
  const float* scales;
  i64 scale_stride;
  u32 heads;
  u32 blocks;
};

struct Args {
  Stream streams[kRoles];
  u32 tokens;
  u32 page_size;
  i64 slot_count;
  IntegerTensor slots;
  IntegerTensor positions;
  i64 section_stride;  // of the positions
  int sections[3];
  const void* cos;
  const void* sin;
  i64 cos_stride;
  i64 sin_stride;
  i64 table_rows;
  float eps;
  float weight_offset;
};

}  // namespace kj::rope
