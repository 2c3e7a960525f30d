// The norms' tensors and options by number. The library includes this too.
#pragma once

#include "epilogue/user_args.h"
#include "rows/layout.h"

namespace kj::norm {

// ints
enum Tensor {
  kX,
  kOut,
  kWeight,
  kBias,
  kRstd,
  kMean,
  kResidual,
  kResidualOut,
  kGate,
  kScale,
  kShift,
  kDynamicScales,
  kStaticScale,
  kRowTensors
};
enum Gating { kUngated, kGateAfter, kGateBefore };

// Only a kernel with a user's epilogue takes more than the RowArgs.
struct ArgsWithEpilogue : RowArgs<kRowTensors> {
  epilogue::UserInputs epilogue;
};

}  // namespace kj::norm
