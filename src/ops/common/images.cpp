#include "ops/common/images.h"

namespace kjit {
namespace {

// From the fastest axis to the slowest.
int axis_at(int position, int rank, Layout layout) {
  if (layout == Layout::nchw) return rank - 1 - position;
  return position == 0 ? 1 : rank - position;
}

bool lies_as(const kj_tensor& tensor, Layout layout) {
  int64_t stride = 1;
  for (int position = 0; position + 1 < tensor.rank; ++position) {
    const int axis = axis_at(position, tensor.rank, layout);
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

}  // namespace

Layout common_layout(const CheckedCall& checked, std::initializer_list<size_t> operands, Layout preferred) {
  const Layout other = preferred == Layout::nchw ? Layout::nhwc : Layout::nchw;
  std::optional<Layout> found;
  size_t decided_by = 0;
  for (const size_t operand : operands) {
    const kj_tensor* tensor = checked.call.tensors[operand];
    if (tensor == nullptr || checked.facts[operand].empty) continue;
    const bool fits_preferred = lies_as(*tensor, preferred);
    const bool fits_other = lies_as(*tensor, other);
    if (fits_preferred && fits_other) continue;
    const std::string_view name = checked.operands[operand].name;
    if (!fits_preferred && !fits_other) {
      refuse("{}: with shape {} and strides {} its images are neither dense NCHW nor dense NHWC", name,
             format_extents(shape_of(*tensor)), format_extents(strides_of(*tensor)));
    }
    const Layout own = fits_preferred ? preferred : other;
    if (found && own != *found) {
      refuse("{}: with strides {} it is {}, and {} is {}", name, format_extents(strides_of(*tensor)),
             kLayoutWords[static_cast<size_t>(own)], checked.operands[decided_by].name,
             kLayoutWords[static_cast<size_t>(*found)]);
    }
    found = own;
    decided_by = operand;
  }
  return found.value_or(preferred);
}

void require_channel_add(const CheckedCall& checked, size_t operand, int64_t batch, int64_t channels) {
  const kj_tensor* add = checked.call.tensors[operand];
  if (add == nullptr) return;
  if (add->rank != 2 || add->shape[0] != 1 || add->shape[1] != channels) {
    require_shape(checked, operand, "[batch, channels]", std::array{batch, channels});
  }
  if (channels > 1 && add->strides[1] != 1)
    refuse("add: its channels have stride {}, not 1", add->strides[1]);
}

int64_t checked_slices(const CheckedCall& checked, size_t operand, int64_t batch, int64_t channels) {
  const kj_tensor& given = *checked.call.tensors[operand];
  if (given.rank != 3 || given.shape[0] != batch || given.shape[1] < 1 || channels % given.shape[1] != 0 ||
      given.shape[2] != 4) {
    refuse(
        "statistics: shape {} is not [batch, slices, 4], with a batch of {} and slices that divide the {} "
        "channels",
        format_extents(shape_of(given)), batch, channels);
  }
  require_dense(checked, operand);
  if (address_of(given) % kWidestAccess != 0)
    refuse("statistics: address {:#x} is not a multiple of 16", address_of(given));
  return given.shape[1];
}

kj_tensor images_view(kj_dtype dtype, std::span<const int64_t> shape, Layout layout, int64_t gap) {
  kj_tensor view = kj_contiguous(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.data());
  int64_t stride = 1;
  for (int position = 0; position + 1 < view.rank; ++position) {
    const int axis = axis_at(position, view.rank, layout);
    view.strides[axis] = stride;
    stride *= shape[axis];
  }
  view.strides[0] = stride + gap;
  return view;
}

}  // namespace kjit
