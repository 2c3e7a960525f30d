// Tensors of shape [batch, channels, pixels...], whose strides tell their layout.
#pragma once

#include "ops/common/checks.h"
#include "ops/common/fields.h"

namespace kjit {

enum class Layout : uint8_t { nchw, nhwc };
inline constexpr std::array<std::string_view, 2> kLayoutWords{"nchw", "nhwc"};

// The layout that all these operands have, where present. Each image is dense, and images lie any distance
// apart. One channel or one pixel fits both layouts, and then it is `preferred`.
Layout common_layout(const CheckedCall& checked, std::initializer_list<size_t> operands, Layout preferred);

// Where both fit, the stride of the last axis still tells which the caller keeps its images in.
inline Layout meant_layout(const kj_tensor& tensor) {
  return tensor.rank == 2 || tensor.strides[tensor.rank - 1] != 1 ? Layout::nhwc : Layout::nchw;
}

// The distance between images, or 0 if there is only one.
inline int64_t image_stride(const kj_tensor& tensor) { return tensor.shape[0] > 1 ? tensor.strides[0] : 0; }

// Or-ed together, these give the elements that every image of every tensor starts on a multiple of.
inline uint64_t start_bits(const kj_tensor* tensor) {
  if (tensor == nullptr) return 0;
  return address_of(*tensor) / dtype_size(tensor->dtype) | (tensor->rank > 1 ? image_stride(*tensor) : 0);
}

// Refuses an operand that is there, and is not a number for each channel of each image or of them all.
void require_channel_add(const CheckedCall& checked, size_t operand, int64_t batch, int64_t channels);

// Of statistics that are there: [batch, slices, 4], where the slices share the channels equally.
int64_t checked_slices(const CheckedCall& checked, size_t operand, int64_t batch, int64_t channels);

// A view with no data, and with `gap` elements between its images.
kj_tensor images_view(kj_dtype dtype, std::span<const int64_t> shape, Layout layout, int64_t gap = 0);

}  // namespace kjit
