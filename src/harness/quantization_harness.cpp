#include "harness/quantization_harness.h"

namespace kjit {

ExampleTensor example_static_scale(kj_dtype out_dtype) {
  return {.view = kj_contiguous(nullptr, KJ_F32, 0, nullptr),
          .mean = 3 / largest_value(out_dtype),
          .deviation = 1e-5};
}

void add_quantization(int32_t quantization, const QuantizationSlots& slots, rows::Layouts& layouts,
                      Example& example) {
  const kj_tensor& out = example.tensors[slots.out].value().view;
  const int64_t group = group_size_of(quantization);
  example.scalars[slots.group_size].integer = group;
  if (quantization == kStatic) {
    example.tensors[slots.static_scale] = example_static_scale(out.dtype);
  } else if (quantization != kUnquantized) {
    example.tensors[slots.dynamic_scales] =
        group == 0 && layouts.sometimes() ? layouts.per_row()
                                          : layouts.groups(group == 0 ? 1 : shape_of(out).back() / group);
  }
}

double limit_of(const Call& call, kj_dtype dtype) {
  return dtype == KJ_E4M3FNUZ && call.has(KJ_FNUZ_224) ? 224 : largest_value(dtype);
}

void apply_quantization(const Call& call, const QuantizationSlots& slots, Values& values) {
  std::span<double> row = values[slots.out];
  const kj_dtype dtype = call.tensors[slots.out]->dtype;
  if (!is_quantized(dtype)) return;
  const double largest = limit_of(call, dtype);
  const size_t group = call.scalars[slots.group_size].integer == 0
                           ? static_cast<size_t>(shape_of(*call.tensors[slots.out]).back())
                           : static_cast<size_t>(call.scalars[slots.group_size].integer);
  for (; !row.empty(); row = row.subspan(group)) {
    double amax = kj::kSmallestAmax;
    for (const double y : row.first(group)) amax = std::isnan(y) ? y : std::max(amax, std::abs(y));
    const bool dynamic = call.tensors[slots.dynamic_scales] != nullptr;
    const double scale =
        dynamic ? values[slots.dynamic_scales].emplace_back(amax / largest) : values[slots.static_scale][0];
    for (double& y : row.first(group)) {
      y = dtype == KJ_I8 && std::isnan(y / scale)
              ? 0
              : std::clamp(y / scale, -largest - (dtype == KJ_I8 ? 1 : 0), largest);
    }
  }
}

}  // namespace kjit
