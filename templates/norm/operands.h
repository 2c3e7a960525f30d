// The norms' tensors and options by number. The library includes this too.
#pragma once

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
  kTensors
};
enum Gating { kUngated, kGateAfter, kGateBefore };
enum Quantization { kUnquantized, kStatic, kPerToken, kPerGroupOf64, kPerGroupOf128 };

}  // namespace kj::norm
