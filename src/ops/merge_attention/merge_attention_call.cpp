// From a call to a problem, and to the kernel's arguments.
#include "ops/common/checks.h"
#include "ops/merge_attention/merge_attention.h"

namespace kjit::merge_attention {
namespace {

using kj::merge_attention::kRowAxes;
using kj::merge_attention::View;

// The row axes of `out` that have more than one entry, from the fastest, so that threads follow its memory.
class RowOrder {
 public:
  explicit RowOrder(const kj_tensor& out) {
    for (int axis = out.rank - 2; axis >= 0; --axis) {
      if (out.shape[axis] <= 1) continue;
      int place = count_++;
      for (; place > 0 && std::abs(out.strides[axes_[place - 1]]) > std::abs(out.strides[axis]); --place)
        axes_[place] = axes_[place - 1];
      axes_[place] = axis;
    }
  }

  [[nodiscard]] int64_t extent(const kj_tensor& out, int nth) const {
    return nth < count_ ? out.shape[axes_[nth]] : 1;
  }

  // `first_axis` is 1 in a stack.
  [[nodiscard]] View view_of(const kj_tensor* tensor, int first_axis = 0) const {
    View view{};
    if (tensor == nullptr) return view;
    view.data = tensor->data;
    for (int nth = 0; nth < count_; ++nth) view.strides[nth] = tensor->strides[first_axis + axes_[nth]];
    return view;
  }

 private:
  std::array<int, kRowAxes> axes_{};
  int count_ = 0;
};

void check_shapes(const CheckedCall& checked, bool stacked) {
  const auto& tensors = checked.call.tensors;
  if ((tensors[kLseB] == nullptr) != stacked) refuse("b and lse_b: give both, or neither if a is a stack");
  const std::span<const int64_t> whole = shape_of(*tensors[kA]);
  const int first_axis = stacked ? 1 : 0;
  if (const int row_axes = tensors[kA]->rank - first_axis - 1; row_axes < 1 || row_axes > kRowAxes) {
    refuse("a: shape {} is not {}, with 1 to {} axes for the dots", format_extents(whole),
           stacked ? "[parts, ..., head_dim], as a call without b asks" : "[..., head_dim]", kRowAxes);
  }
  const int64_t head_dim = whole.back();
  if (head_dim % kHeadDimField.step != 0 || head_dim < kHeadDimField.min || head_dim > kHeadDimField.max)
    refuse("a: its head_dim {} is not a multiple of 8 from 8 to {}", head_dim, kHeadDimField.max);
  if (stacked && whole[0] > kPartsField.max)
    refuse("a: it stacks {} parts, above the limit of {}", whole[0], kPartsField.max);

  const std::span<const int64_t> merged = whole.subspan(first_axis);
  const std::span<const int64_t> rows = merged.first(merged.size() - 1);
  require_shape(checked, kLseA, "a's without the head_dim", whole.first(whole.size() - 1));
  require_shape(checked, kB, "a's", merged);
  require_shape(checked, kLseB, "b's without the head_dim", rows);
  require_shape(checked, kOut, stacked ? "a's without the parts" : "a's", merged);
  require_shape(checked, kLse, "out's without the head_dim", rows);
}

// Refuses rows that are not dense. True if all start at a multiple of 16 bytes.
bool has_aligned_rows(const CheckedCall& checked, size_t operand) {
  const kj_tensor* tensor = checked.call.tensors[operand];
  if (tensor == nullptr || checked.facts[operand].empty) return true;
  if (const int64_t stride = tensor->strides[tensor->rank - 1]; stride != 1)
    refuse("{}: its last axis has stride {}, not 1", checked.operands[operand].name, stride);
  uint64_t bits = address_of(*tensor);
  for (int axis = 0; axis < tensor->rank - 1; ++axis) {
    if (tensor->shape[axis] > 1) bits |= tensor->strides[axis] * dtype_size(tensor->dtype);
  }
  return alignment_of(bits) == kWidestAccess;
}

}  // namespace

void MergeAttentionOp::validate(CheckedCall& checked) const {
  const auto& tensors = checked.call.tensors;
  const bool stacked = tensors[kB] == nullptr;
  check_shapes(checked, stacked);
  const kj_tensor& a = *tensors[kA];
  const kj_tensor& out = *tensors[kOut];
  const int64_t head_dim = out.shape[out.rank - 1];
  const int64_t rows = checked.facts[kOut].empty ? 0 : element_count(out) / head_dim;
  if (rows > kRowsField.max) refuse("out: its {} rows are above the limit of 2^30", rows);
  bool aligned = true;
  for (const size_t operand : {kA, kB, kOut}) aligned = has_aligned_rows(checked, operand) && aligned;

  const RowOrder order(out);
  const int first_axis = stacked ? 1 : 0;
  auto& args = checked.start_notes<kj::merge_attention::Args>() = {
      .a = {order.view_of(&a, first_axis), order.view_of(tensors[kLseA], first_axis)},
      .b = {order.view_of(tensors[kB]), order.view_of(tensors[kLseB])},
      .merged = {order.view_of(&out), order.view_of(tensors[kLse])},
      .out_part_stride = a.strides[0],
      .lse_part_stride = tensors[kLseA]->strides[0],
      .extents = {},
      .rows = static_cast<uint32_t>(rows),
      .parts = stacked ? static_cast<int>(a.shape[0]) : 2};
  for (int nth = 0; nth < kRowAxes - 1; ++nth)
    args.extents[nth] = static_cast<uint32_t>(order.extent(out, nth));

  Problem& problem = checked.problem;
  problem.sizes = {std::max<int64_t>(rows, 1), std::max(args.parts, 1)};
  const auto set = [&](Compiled slot, auto value) { problem.compiled[slot] = static_cast<int32_t>(value); };
  set(kDtype, a.dtype);
  set(kHeadDim, head_dim);
  set(kStacked, stacked);
  set(kBDtype, stacked ? a.dtype : tensors[kB]->dtype);
  set(kOutDtype, out.dtype);
  set(kAligned, aligned);
}

}  // namespace kjit::merge_attention
