// Stable: a block's place in a grid of up to three axes.
#pragma once

#include "device/indexing.h"

namespace kj {

struct Dim3 {
  int x;
  int y;
  int z;
};

template <class Args>
KJ_DEVICE Dim3 grid_shape(const Args& args) {
  const auto& grid = args.kj_grid;
  return {static_cast<int>(grid.x), static_cast<int>(grid.y), static_cast<int>(grid.z)};
}

template <class Args>
KJ_DEVICE Dim3 block_position(const Args& args) {
  const auto& grid = args.kj_grid;
  const u32 line = quotient(block_index(), grid.x_reciprocal);
  const u32 z = quotient(line, grid.y_reciprocal);
  return {static_cast<int>(block_index() - line * grid.x), static_cast<int>(line - z * grid.y),
          static_cast<int>(z)};
}

}  // namespace kj
