// The arguments of every attention kernel. The library includes this too, to fill them in.
#pragma once

#include "device/types.h"

namespace kj::attention {

inline constexpr int kMaxExpressionArguments = 8;
inline constexpr int kCombineThreads = 128;
inline constexpr int kCombineLanes = 8;  // share the splits of 8 columns

// Strides count elements. The outer axis is the batch or the pages, and a varlen tensor has none.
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

// A row's exponentials sum to `sum` times e^row_max. A log-sum-exp would lose the sum beside a huge max.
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
  int kv_extent;  // the varlen tokens, or the pages
  int window;
  float scale;
  float soft_cap;
  float arguments[kMaxExpressionArguments];

  u32 work_tiles;     // that the blocks share
  u32 m_blocks;       // of one head: in a sequence, or in all of them with varlen
  u32 splits;         // of split-KV
  u32 swizzle_heads;  // an L2 swizzle group: the heads, over the batch, whose K and V fit in L2
  float* partial_out;
  Partial* partials;
};

struct HopperArgs {
  TensorMap q, k, v;
  Args rest;
};

}  // namespace kj::attention
