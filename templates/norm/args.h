// The arguments of the norm kernels. The library includes this too, to fill them in.
#pragma once

#include "rows/layout.h"

namespace kj {

struct NormArgs {
  const void* x;
  const void* weight;
  const void* bias;
  void* out;
  float* mean;  // optional
  float* rstd;  // optional
  float eps;
  float inverse_cols;
  RowStrides x_strides;
  RowStrides out_strides;
  RowGrid grid;
  u64 align;  // bytes; only the generic kernel reads it
};

}  // namespace kj
