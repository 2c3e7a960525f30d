// The arguments of every attention kernel. The library includes this too, to fill them in.
#pragma once

#include "attention/schedule_args.h"
#include "expression/limits.h"

namespace kj::attention {

inline constexpr int kMaxExpressionRank = 3;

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

// Which of a sequence's draft tokens, its last keys, each of them attends to.
struct TreeMask {
  const boolean* data;
  i64 batch_stride;
  i64 query_stride;
};

struct ExpressionTensor {
  const void* data;
  int extents[kMaxExpressionRank];
  int strides[kMaxExpressionRank];
};

// What a call gives its expression, in the order of the expression's names.
struct ExpressionInputs {
  float arguments[kMaxExpressionArguments];
  ExpressionTensor tensors[kMaxExpressionTensors];
};

struct Args {
  View q, k, v, out, lse, mask;
  i64 mask_key_stride;
  TreeMask tree_mask;
  PerHead alibi_slopes, sinks, q_scale, k_scale, v_scale;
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
  ExpressionInputs expression;
  Schedule schedule;
};

struct HopperArgs {
  TensorMap q, k, v, mask;
  Args rest;
  bool v_in_k;       // V is the first columns of K, as in MLA
  bool gathers;      // K and V have no maps
  bool stages_mask;  // the mask has one
};

}  // namespace kj::attention
