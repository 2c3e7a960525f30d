// The tensors of the norms' backward pass by number. The library includes this too.
#pragma once

namespace kj::norm_backward {

enum Tensor {
  kGradOut,
  kX,
  kGradX,
  kWeight,
  kRstd,
  kMean,
  kGradResidualOut,
  kGradResidual,
  kGradWeight,
  kGradBias,
  kTensors
};

// The block of the kernel that adds up the columns' partial sums.
inline constexpr int kSumColumns = 16;
inline constexpr int kSumThreads = 512;

}  // namespace kj::norm_backward
