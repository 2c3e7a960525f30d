// How TMA sees the tensors of a call to the Hopper kernels.
#pragma once

#include "ops/attention/attention.h"

namespace kjit::attention::hopper {

inline constexpr int64_t kRowBytes = 128;  // of a swizzled tile, and so of a box

struct Boxes {
  int64_t heads;  // of Q and the mask
  int64_t queries;
  int64_t keys;  // of K and V
  bool gathers;  // so that those need none
  bool stages_mask;
};

class TensorMaps {
 public:
  // Also tells `args` which of K, V and the mask have got one.
  TensorMaps(const CheckedCall& checked, const Boxes& boxes, kj::attention::HopperArgs& args);

  [[nodiscard]] std::span<const TensorMapping> list() const { return std::span(mappings_).first(count_); }

 private:
  void add(TensorMapping mapping, size_t spanned_axes);

  std::array<TensorMapping, 4> mappings_;
  size_t count_ = 0;
};

}  // namespace kjit::attention::hopper
