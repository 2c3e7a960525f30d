// What the probe of an epilogue works on. The library includes this too, to fill it in.
#pragma once

#include "expression/limits.h"

namespace kj::epilogue {

inline constexpr int kProbeThreads = 64;

struct ProbedElement {
  float value;
  float operands[kMaxExpressionTensors];
};

// Its `count` elements follow it in memory.
struct ProbedElements {
  float arguments[kMaxExpressionArguments];
  int count;
};

}  // namespace kj::epilogue
