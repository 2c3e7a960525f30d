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
    auto* scores = reinterpret_cast<float*>(row + 1);
    for (int key = static_cast<int>(thread_index()); key < row->key_length; key += kThreads) {
      if (scores[key] == masked) continue;
      const Expression at{{row->batch, row->head, row->query, key, row->query_length, row->key_length}};
      scores[key] = at.mask_mod(row->arguments) ? at.score_mod(scores[key], row->arguments) : masked;
    }
  }
};

}  // namespace kj::attention
