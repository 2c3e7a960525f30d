// The tile of each atom. The library includes this too, to size blocks and shared memory.
//
// An atom is a matrix instruction as a type. Kernels take one as a template argument, and learn from it and
// its accumulator Layout how many lanes share a tile and which of them holds what.
#pragma once

namespace kj::mma {

struct Shape {
  int lanes;
  int m;
  int n;  // a tile's N is a multiple of this
};

inline constexpr Shape kSimtShape{32, 16, 16};
inline constexpr Shape kSm80Shape{32, 16, 16};
inline constexpr Shape kSm90Shape{128, 64, 16};
inline constexpr Shape kMfmaShape{64, 16, 16};
inline constexpr Shape kWmmaShape{32, 16, 16};

}  // namespace kj::mma
