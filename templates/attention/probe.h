// Applies a user's expression to a row of scores, key by key, for the fp64 reference. It shares no tiling,
// interval or softmax with the kernels that it helps to check.
#pragma once

#include "attention/expression.h"
#include "attention/probe_args.h"

namespace kj::attention {

template <class Expression>
struct Probe {
  using Args = ProbedRow*;
  static constexpr int kThreads = kProbeThreads;

  static KJ_DEVICE void run(const Args& row) {
    const float masked = float_from_bits(0xFF800000);
    auto* bytes = reinterpret_cast<char*>(row);
    auto* scores = reinterpret_cast<float*>(bytes + row->scores_offset);
    ExpressionInputs inputs = row->inputs;
    for (int i = 0; i < kMaxExpressionTensors; ++i) inputs.tensors[i].data = bytes + row->tensor_offsets[i];
    for (int key = static_cast<int>(thread_index()); key < row->key_length; key += kThreads) {
      if (scores[key] == masked) continue;
      const Expression at{{row->batch, row->head, row->query, key, row->query_length, row->key_length,
                           row->first_query + row->query, row->first_key + key}};
      scores[key] = at.mask_mod(inputs) ? at.score_mod(scores[key], inputs) : masked;
    }
  }
};

}  // namespace kj::attention
