#include "ops/common/quantization.h"

namespace kjit {

Quantization quantization_of(const Call& call, const QuantizationSlots& slots) {
  const kj_tensor& out = *call.tensors[slots.out];
  const int64_t cols = shape_of(out).back();
  const kj_tensor* scales = call.tensors[slots.dynamic_scales];
  const int64_t group = call.scalars[slots.group_size].integer;
  if (scales == nullptr) {
    if (group != 0) refuse("group_size: it is for dynamic_scales, and there are none");
    return call.tensors[slots.static_scale] == nullptr ? kUnquantized : kStatic;
  }
  if (call.tensors[slots.static_scale] != nullptr)
    refuse("static_scale: it does not combine with dynamic_scales");
  if (group != 0 && group != 64 && group != 128) {
    refuse("group_size: {} is not 64, 128, or 0 for one scale a row", group);
  }
  const int64_t given = scales->rank == out.rank ? scales->shape[scales->rank - 1] : 1;
  const int64_t wanted = group == 0 ? 1 : cols / group;
  if (given != wanted && (group == 0 || cols % group == 0)) {
    refuse("dynamic_scales: shape {} has {} for each row, and with group_size {} it takes {}",
           format_extents(shape_of(*scales)), given, group, wanted);
  }
  return group == 0 ? kPerToken : group == 64 ? kPerGroupOf64 : kPerGroupOf128;
}

void require_quantizable(int32_t quantization, kj_dtype out_dtype, int64_t cols) {
  if (!is_quantized(out_dtype)) {
    refuse(
        "out: dtype {} is not e4m3fn, e4m3fnuz or i8, so it takes no quantization, static_scale or "
        "dynamic_scales",
        dtype_name(out_dtype));
  }
  if (const int64_t group = group_size_of(quantization); group != 0 && cols % group != 0) {
    refuse("group_size: groups of {} do not divide the {} columns", group, cols);
  }
}

}  // namespace kjit
