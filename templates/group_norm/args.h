// The arguments of every GroupNorm kernel. The library includes this too, to fill them in.
#pragma once

#include "device/divisor.h"

namespace kj::group_norm {

// What the variance does to the result.
enum class Scaling : u32 { eps_inside_root, eps_outside_root, none };

struct Args {
  const void* x;
  i64 x_stride;  // between images, in elements
  u32 blocks;
  u32 channels;
  Divisor32 parts;   // blocks to a panel
  Divisor32 panels;  // to an image
  Divisor32 pixels;
  Divisor32 group_channels;
  const void* weight;
  const void* bias;
  const void* add;
  i64 add_stride;
  void* out;
  i64 out_stride;
  void* workspace;
  float* mean;
  float* rstd;
  float eps;
  Scaling scaling;
  const void* statistics;  // Moments of [images][groups][group_slices]
  u32 group_slices;
};

}  // namespace kj::group_norm
