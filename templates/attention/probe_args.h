// What the probe of an expression works on. The library includes this too, to fill it in.
#pragma once

#include "attention/args.h"

namespace kj::attention {

inline constexpr int kProbeThreads = 64;

// One query of one head. Its `key_length` scores follow it in memory.
struct ProbedRow {
  int batch, head, query, query_length, key_length;
  float arguments[kMaxExpressionArguments];
};

}  // namespace kj::attention
