// The parts of a user's Args that are not plain numbers. The library includes this too, to fill them in.
#pragma once

#include "device/divisor.h"

// Every user's source sees this namespace, and only names that start with kj_ are sure not to be its own.
namespace kj::kj_user {

// A grid of up to three axes, laid over block_index() with x the fastest. So no axis has a limit of its own.
struct alignas(8) Grid {
  u32 kj_blocks;
  u32 x;
  u32 y;
  u32 z;
  Reciprocal32 x_reciprocal;  // or zeros, where the quotient is always 0
  Reciprocal32 y_reciprocal;
};

// Leading axes that count as one but have no common stride. Each time that their index passes a multiple of
// some span, the address jumps by `elements`, on top of the innermost stride.
struct Jumps {
  static constexpr int kMost = 7;

  struct Jump {
    Reciprocal32 span_reciprocal;
    i64 elements;
  };

  i64 count;
  Jump jumps[kMost];
};

}  // namespace kj::kj_user
