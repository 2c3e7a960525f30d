#include "ops/rows/row_example.h"

#include <algorithm>

#include "core/dtype.h"
#include "ops/rows/row_views.h"

namespace kjit {
namespace {

std::vector<int64_t> factored_shape(const RowLayoutWanted& wanted) {
  std::vector<int64_t> shape{wanted.rows, wanted.cols};
  for (int64_t factor = 2; std::ssize(shape) <= wanted.outer_dims && factor * factor <= shape[0];) {
    if (shape[0] % factor != 0) {
      ++factor;
      continue;
    }
    shape[0] /= factor;
    shape.insert(shape.begin() + 1, factor);
  }
  return shape;
}

}  // namespace

ExampleTensor dense_example(kj_dtype dtype, std::span<const int64_t> shape) {
  return {kj_contiguous(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.data())};
}

ExampleTensor rows_example(const RowLayoutWanted& wanted, std::mt19937_64* random) {
  ExampleTensor tensor = dense_example(wanted.dtype, factored_shape(wanted));
  kj_tensor& view = tensor.view;
  const int64_t gap = wanted.align / dtype_size(wanted.dtype);
  for (int axis = view.rank - 2; axis >= 0; --axis) {
    const auto gaps =
        static_cast<int64_t>((axis + 2 < view.rank ? 1 : 0) + (random != nullptr ? (*random)() % 3 : 0));
    view.strides[axis] = view.strides[axis + 1] * view.shape[axis + 1] + gaps * gap;
  }
  if (random != nullptr && (*random)() % 4 == 0) view.strides[0] = -view.strides[0];
  if (alignment_of(wanted.cols * dtype_size(wanted.dtype)) > wanted.align) tensor.misalignment = wanted.align;
  return tensor;
}

}  // namespace kjit
