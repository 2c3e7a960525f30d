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

// A dynamic scale is never taken from a smaller magnitude, so that a row of zeros gets a finite one.
inline constexpr float kSmallestAmax = 1e-10F;

}  // namespace kj::norm
