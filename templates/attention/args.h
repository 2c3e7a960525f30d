// The arguments of every attention kernel. The library includes this too, to fill them in.
#pragma once

#include "device/types.h"

namespace kj::attention {

inline constexpr int kMaxExpressionArguments = 8;
inline constexpr int kCombineThreads = 128;
inline constexpr int kCombineLanes = 8;  // share the splits of 8 columns

// Strides count elements. The outer axis is the batch or the pages, and a packed tensor has none.
struct View {
  void* data;
  i64 outer_stride;
  i64 head_stride;
  i64 token_stride;
};

// One f32 for each head, or for each head of each sequence, or just one.
struct PerHead {
  const float* data;
  i64 batch_stride;
  i64 head_stride;
};

// A row's weights sum to `sum` times e^offset. One logarithm would lose the sum beside a huge offset.
struct alignas(8) Partial {
  float row_max;
  float sum;
};

struct Args {
  View q, k, v, out, lse, mask;
  i64 mask_key_stride;
  PerHead alibi_slopes, sinks, k_scale, v_scale;
  const int* cu_seqlens_q;
  const int* cu_seqlens_k;
  const int* seqused_k;
  const int* block_table;
  i64 block_table_stride;
  int batch;
  int heads;
  int kv_heads;
  int max_seqlen_q;
  int max_seqlen_k;
  int q_tokens;   // of all sequences
  int kv_extent;  // the packed tokens, or the pages
  int window;
  float scale;
  float soft_cap;
  float arguments[kMaxExpressionArguments];

  u32 work_tiles;     // the pieces of work that the blocks share
  u32 m_blocks;       // of one head: in a sequence, or in all of them if they are packed
  u32 splits;         // of the keys
  u32 swizzle_heads;  // the heads, over the batch, whose keys are in L2 together
  float* partial_out;
  Partial* partials;
};

struct HopperArgs {
  TensorMap q, k, v;
  Args rest;
};

}  // namespace kj::attention
