// A convolution's padding and output shape, from a C struct that has not been validated.
#pragma once

#include <nanobind/stl/string_view.h>

#include "ops/conv/conv.h"
#include "scalars.h"

namespace kjit::python {

template <class Args>
class ConvGeometry {
 public:
  static constexpr int kAxes = std::extent_v<decltype(Args::stride)>;

  explicit ConvGeometry(const Args& args) : args_(args) {}

  // In 1D, only the last axis counts.
  [[nodiscard]] int first_axis() const {
    const kj_tensor* first = args_.x != nullptr ? args_.x : args_.weight;
    return kAxes == 2 && first != nullptr && first->rank == 3 ? 1 : 0;
  }

  // These two are 0 where the call will be refused.
  [[nodiscard]] int64_t side(int axis) const {
    const int64_t given = args_.x == nullptr ? 0 : extent(*args_.x, axis);
    if constexpr (kAxes == 2) return args_.upsample == 2 ? 2 * given : given;
    return given;
  }
  [[nodiscard]] int64_t span(int axis) const {
    const kj_conv2d_weights* prepared = args_.prepared;
    const int64_t taps = prepared == nullptr ? extent(*args_.weight, axis)
                         : axis + 2 < kAxes  ? prepared->depth
                                             : prepared->shape[4 - kAxes + axis];
    const bool sound = is_modest(taps) && is_modest(args_.dilation[axis]) && is_modest(args_.stride[axis]);
    return sound ? (taps - 1) * args_.dilation[axis] + 1 : 0;
  }

 private:
  static bool is_modest(int64_t number) { return number >= 1 && number <= conv::kMaxSide; }
  static int64_t extent(const kj_tensor& tensor, int axis) {
    const int place = tensor.rank - kAxes + axis;
    return place >= 2 && is_modest(tensor.shape[place]) ? tensor.shape[place] : 0;
  }

  const Args& args_;
};

// For arguments that the call will refuse it is empty, so that the refusal is the call's own.
template <class Args>
std::array<int64_t, KJ_MAX_RANK> convolved_shape(const Args& args) {
  const ConvGeometry geometry(args);
  constexpr int kAxes = ConvGeometry<Args>::kAxes;
  std::array<int64_t, KJ_MAX_RANK> shape{
      args.x->shape[0], args.weight != nullptr ? args.weight->shape[0] : args.prepared->shape[0]};
  if (args.x->rank != 2 + kAxes - geometry.first_axis()) return {};
  for (int axis = geometry.first_axis(); axis < kAxes; ++axis) {
    const auto [least, most] = std::minmax(args.padding[axis], args.padding[kAxes + axis]);
    if (least < 0 || most > conv::kMaxSide || geometry.span(axis) == 0) return {};
    const int64_t room = geometry.side(axis) + least + most - geometry.span(axis);
    if (room < 0 || room >= conv::kMaxSide) return {};
    shape[2 + axis - geometry.first_axis()] = room / args.stride[axis] + 1;
  }
  return shape;
}

// "same" gives ceil(side / stride) outputs, with an odd pixel of padding at the end.
template <class Args>
void read_padding(std::string_view op, nb::handle given, void* untyped) {
  Args& args = *static_cast<Args*>(untyped);
  const ConvGeometry geometry(args);
  constexpr int kAxes = ConvGeometry<Args>::kAxes;
  if (!PyUnicode_Check(given.ptr())) {
    if (geometry.first_axis() == 0) return read_integers({op, "padding"}, given, args.padding);
    std::array<int64_t, 2> ends{};
    read_integers({op, "padding"}, given, ends);
    args.padding[1] = ends[0];
    args.padding[3] = ends[1];
    return;
  }
  const auto word = nb::cast<std::string_view>(given);
  if (word == "valid") return;
  if (word != "same") refuse("{}: padding: {} is not same, valid or numbers", op, quote(word));
  for (int axis = geometry.first_axis(); axis < kAxes; ++axis) {
    if (geometry.span(axis) == 0) continue;
    const int64_t past_last_start = (std::max<int64_t>(geometry.side(axis), 1) - 1) % args.stride[axis];
    const int64_t total = std::max<int64_t>(geometry.span(axis) - 1 - past_last_start, 0);
    args.padding[axis] = total / 2;
    args.padding[kAxes + axis] = total - total / 2;
  }
}

}  // namespace kjit::python
