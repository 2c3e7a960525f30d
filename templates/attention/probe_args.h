// What the probe of an expression works on. The library includes this too, to fill it in.
#pragma once

#include "attention/args.h"

namespace kj::attention {

inline constexpr int kProbeThreads = 64;

// One query of one head. The tensors and its `key_length` scores follow it in memory, at offsets in bytes.
struct ProbedRow {
  int batch, head, query, query_length, key_length, first_query, first_key;
  ExpressionInputs inputs;  // with no addresses, which the host does not know
  u64 tensor_offsets[kMaxExpressionTensors];
  u64 scores_offset;
};

}  // namespace kj::attention
