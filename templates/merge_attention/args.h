// The arguments of the merge kernel. The library includes this too, to fill them in.
#pragma once

#include "device/divisor.h"

namespace kj::merge_attention {

// A row is one query of one head. Its axes go from the fastest in `out`.
inline constexpr int kRowAxes = 3;

// Strides count elements.
struct View {
  void* data;
  i64 strides[kRowAxes];
};

// An attention output with its log-sum-exp.
struct State {
  View out;
  View lse;
};

struct Args {
  State a, b, merged;
  i64 out_part_stride;  // of a stacked `a`
  i64 lse_part_stride;
  Divisor32 extents[kRowAxes - 1];
  u32 rows;
  int parts;
};

}  // namespace kj::merge_attention
