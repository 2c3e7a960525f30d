#include "harness/row_example.h"

#include <algorithm>

#include "core/tensor.h"

namespace kjit::rows {

Layouts::Layouts(const Problem& problem, int64_t cols, uint64_t seed)
    : shape_{problem.sizes[kRows], cols},
      align_(problem.compiled[kAlign] / dtype_size(problem.compiled[kDtype])),
      is_widest_(problem.compiled[kAlign] == kWidestAccess),
      varied_(seed != 0),
      random_(seed) {
  for (int64_t factor = 2;
       std::ssize(shape_) <= problem.compiled[kOuterDims] && factor * factor <= shape_[0];) {
    if (shape_[0] % factor != 0) {
      ++factor;
      continue;
    }
    shape_[0] /= factor;
    shape_.insert(shape_.begin() + 1, factor);
  }
}

void Layouts::misalign(ExampleTensor& tensor) {
  if (varied_) {
    tensor.misalignment = static_cast<int64_t>(random_() % 8) * align_ * dtype_size(tensor.view.dtype);
  }
}

ExampleTensor Layouts::stream(kj_dtype dtype) {
  ExampleTensor tensor = dense_example(dtype, shape_);
  kj_tensor& view = tensor.view;
  for (int axis = view.rank - 2; axis >= 0; --axis) {
    const auto gaps = static_cast<int64_t>((axis + 2 < view.rank ? 1 : 0) + (varied_ ? random_() % 3 : 0));
    view.strides[axis] = view.strides[axis + 1] * view.shape[axis + 1] + gaps * align_;
  }
  if (sometimes() && sometimes()) view.strides[0] = -view.strides[0];
  misalign(tensor);
  return tensor;
}

ExampleTensor Layouts::first(kj_dtype dtype) {
  ExampleTensor tensor = stream(dtype);
  if (!is_widest_ && shape_.back() % (2 * align_) == 0) tensor.misalignment |= align_ * dtype_size(dtype);
  return tensor;
}

ExampleTensor Layouts::output_over(const ExampleTensor& input, kj_dtype dtype) {
  const bool in_place = dtype == input.view.dtype && sometimes();
  ExampleTensor output = in_place ? input : stream(dtype);
  output.in_place = in_place;
  output.tolerance = tolerance_of(dtype);
  return output;
}

ExampleTensor Layouts::broadcast(kj_dtype dtype) {
  std::vector<int64_t> shape = shape_;
  for (size_t axis = 1; axis + 1 < shape.size(); ++axis) {
    if (!sometimes()) shape[axis] = 1;
  }
  ExampleTensor tensor = dense_example(dtype, shape);
  misalign(tensor);
  return tensor;
}

ExampleTensor Layouts::per_column(kj_dtype dtype) {
  ExampleTensor tensor = dense_example(dtype, {&shape_.back(), 1});
  misalign(tensor);
  return tensor;
}

ExampleTensor Layouts::per_row() const {
  ExampleTensor tensor = dense_example(KJ_F32, std::span(shape_).first(shape_.size() - 1));
  tensor.tolerance = tolerance_of(KJ_F32);
  return tensor;
}

ExampleTensor Layouts::groups(int64_t count) {
  ExampleTensor tensor = per_row();
  kj_tensor& view = tensor.view;
  const bool slowest = sometimes();
  view.strides[view.rank] = slowest ? element_count(view) + 1 : 1;
  for (int axis = 0; axis < view.rank && !slowest; ++axis) view.strides[axis] *= count;
  view.shape[view.rank++] = count;
  return tensor;
}

std::span<const double> broadcast_row(const Call& call, const Values& values, size_t operand, size_t row) {
  if (call.tensors[operand] == nullptr) return {};
  const kj_tensor& first = *call.tensors[0];
  const auto cols = static_cast<size_t>(first.shape[first.rank - 1]);
  return std::span(values[operand])
      .subspan(broadcast_position(*call.tensors[operand], first, row * cols), cols);
}

}  // namespace kjit::rows
