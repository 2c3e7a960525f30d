// A user's epilogue: the last step on an f32 result, before it is quantized or rounded.
#pragma once

#include "device/indexing.h"
#include "epilogue/user_args.h"
#include "expression/functions.h"

namespace kj::epilogue {
namespace user {

using expression::abs, expression::min, expression::max;
using expression::exp, expression::log, expression::sqrt, expression::tanh;
using expression::kj_safe;

KJ_DEVICE float sigmoid(float x) { return approximate_reciprocal(1.0F + exponential(-x)); }

// Unlike a minimum of a maximum, it keeps NaN.
KJ_DEVICE float clamp(float x, float least, float most) { return x < least ? least : x > most ? most : x; }

// The library wraps a user's text in the specialization for true.
template <bool kGiven>
struct Expression {
  using Tensor0 = none;
  using Tensor1 = none;
  using Tensor2 = none;
  using Tensor3 = none;

  static KJ_DEVICE float apply(float value, const float* /*arguments*/, const float* /*elements*/) {
    return value;
  }
};

}  // namespace user

struct RowPosition {
  i64 along[kRowAxes];
};

KJ_DEVICE RowPosition position_of(const UserInputs& inputs, u64 row) {
  const u64 middle = quotient(row, inputs.extents[0]);
  const u64 slowest = quotient(middle, inputs.extents[1]);
  return {{static_cast<i64>(row - middle * inputs.extents[0].value),
           static_cast<i64>(middle - slowest * inputs.extents[1].value), static_cast<i64>(slowest)}};
}

// The user's tensors at N neighbouring columns. Loading is apart from applying, so that it can come early.
template <bool kGiven, int N>
struct UserOperands {
  using Expression = user::Expression<kGiven>;

  Vector<typename Expression::Tensor0, N> first;
  Vector<typename Expression::Tensor1, N> second;
  Vector<typename Expression::Tensor2, N> third;
  Vector<typename Expression::Tensor3, N> fourth;

  static constexpr int kWords =
      decltype(first)::kWords + decltype(second)::kWords + decltype(third)::kWords + decltype(fourth)::kWords;

  // `count` of the columns exist, and at least one does.
  KJ_DEVICE void load(const UserInputs& inputs, const RowPosition& row, u32 column, int count = N) {
    // Strides are not compiled in, so that one kernel serves every way to broadcast.
    for_each_tensor(inputs, row, [&](auto& vector, const auto* start, i64 stride) {
      const auto* source = start + column * stride;
      const bool packed = stride == 1 && count >= N &&
                          reinterpret_cast<u64>(source) % lesser<int>(N * sizeof *source, 16) == 0;
      vector = packed ? vector.template load<N, Reuse::normal>(source) : vector.gather(source, stride, count);
    });
  }

  // Under UserInputs::has_packed_pairs. It has no branch, so the loads of many pairs can be in flight.
  KJ_DEVICE void load_packed(const UserInputs& inputs, const RowPosition& row, u32 column) {
    for_each_tensor(inputs, row, [&](auto& vector, const auto* start, i64 /*stride*/) {
      vector = vector.template load<2, Reuse::normal>(start + column);
    });
  }

  // Only asks L2 for them.
  KJ_DEVICE void prefetch(const UserInputs& inputs, const RowPosition& row, u32 column, int count) {
    for_each_tensor(inputs, row, [&](auto& /*vector*/, const auto* start, i64 stride) {
      if (stride == 1) prefetch_run<N>(start + column, count);
    });
  }

  KJ_DEVICE void apply(const UserInputs& inputs, Floats<N>& y) const {
    const Floats<N> operands[] = {first.floats(), second.floats(), third.floats(), fourth.floats()};
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      const float elements[] = {operands[0][i], operands[1][i], operands[2][i], operands[3][i]};
      y[i] = Expression::apply(y[i], inputs.arguments, elements);
    }
  }

 private:
  // visit(vector, where the row starts, column stride)
  template <class Visit>
  KJ_DEVICE void for_each_tensor(const UserInputs& inputs, const RowPosition& row, Visit visit) {
    if_present(first, inputs.tensors[0], row, visit);
    if_present(second, inputs.tensors[1], row, visit);
    if_present(third, inputs.tensors[2], row, visit);
    if_present(fourth, inputs.tensors[3], row, visit);
  }

  template <class T, class Visit>
  static KJ_DEVICE void if_present(Vector<T, N>& vector, const UserTensor& tensor, const RowPosition& row,
                                   Visit visit) {
    if constexpr (kPresent<T>) {
      const T* start = static_cast<const T*>(tensor.data);
      KJ_UNROLL
      for (int axis = 0; axis < kRowAxes; ++axis) start += row.along[axis] * tensor.row_strides[axis];
      visit(vector, start, tensor.column_stride);
    }
  }
};

// The whole step, for a kernel that gains nothing by loading early. At least one column exists.
template <bool kGiven, int N>
KJ_DEVICE void apply_user(Floats<N>& y, const UserInputs& inputs, const RowPosition& row, u32 column,
                          int count) {
  if constexpr (kGiven) {
    UserOperands<kGiven, N> operands;
    operands.load(inputs, row, column, count);
    operands.apply(inputs, y);
  }
}

}  // namespace kj::epilogue
