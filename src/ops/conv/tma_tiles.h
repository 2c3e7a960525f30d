// How `hopper` cuts a launch into tiles, and the tensor maps that go with them.
#pragma once

#include "ops/conv/plan.h"

namespace kjit::conv {

class TmaTiles {
 public:
  // It fills in the view and the box of `args`, whose input and grid are set. `planar` is for an NCHW input.
  TmaTiles(const Path& path, const Choice& choice, const Tiling& tiling, bool planar,
           kj::conv::HopperArgs& args);

  // Along the pixels.
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] std::span<const TensorMapping> mappings() const { return mappings_; }

 private:
  int64_t count_;
  std::array<TensorMapping, 2> mappings_{};
};

}  // namespace kjit::conv
