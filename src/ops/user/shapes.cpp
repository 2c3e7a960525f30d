#include "ops/user/shapes.h"

#include <algorithm>

#include "core/error.h"

namespace kjit::user {
namespace {

std::span<const int64_t> leading_shape(const TensorArgument& tensor, const kj_tensor& view) {
  return shape_of(view).first(leading_rank(tensor, view));
}

}  // namespace

[[gnu::hot]] int64_t extent_of(const TensorArgument& tensor, const kj_tensor& view, size_t axis) {
  if (axis != 0 || !tensor.folded) return view.shape[axis + leading_rank(tensor, view) - 1];
  int64_t product = 1;
  for (const int64_t extent : leading_shape(tensor, view)) {
    if (__builtin_mul_overflow(product, extent, &product))
      refuse("{}: shape {} has too many elements", tensor.name, format_extents(shape_of(view)));
  }
  return product;
}

[[gnu::hot]] uint32_t deduce(const Description& description, GivenTensors given, Variables& variables) {
  uint32_t found = 0;
  for (size_t i = 0; i < description.tensors.size(); ++i) {
    const TensorArgument& tensor = description.tensors[i];
    if (given[i] == nullptr) continue;
    if (!has_rank_of(tensor, *given[i]))
      refuse("{}: shape {} is not {}", tensor.name, format_extents(shape_of(*given[i])), axes_of(tensor));
    for (size_t at = 0; at < tensor.shape.size(); ++at) {
      const Axis& axis = tensor.shape[at];
      if (axis.tells == kNoPlace || (found >> axis.tells & 1) != 0) continue;
      const int64_t multiple = extent_of(tensor, *given[i], at) - axis.offset;
      variables[axis.tells] = axis.slope == 1 ? multiple : multiple / axis.slope;
      found |= 1U << axis.tells;
    }
  }
  if (const uint32_t absent = description.optional_dimensions & ~found; absent != 0) {
    for (const Field& dimension : description.dimensions) {
      if ((absent >> place_of(dimension) & 1) != 0)
        variables[place_of(dimension)] = dimension.stage == Field::Stage::size ? 0 : dimension.min;
    }
  }
  return found | description.optional_dimensions;
}

size_t first_folded_alike(const Description& description, GivenTensors given, const TensorArgument& tensor) {
  size_t i = 0;
  for (const TensorArgument& other : description.tensors) {
    if (given[i] != nullptr && other.folded && other.shape[0].tells == tensor.shape[0].tells) break;
    ++i;
  }
  return i;
}

[[gnu::hot]] void require_shapes(const Description& description, GivenTensors given,
                                 const Variables& variables) {
  for (size_t i = 0; i < description.tensors.size(); ++i) {
    const TensorArgument& tensor = description.tensors[i];
    if (given[i] == nullptr) continue;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      if (tensor.shape[axis].extent(variables) == extent_of(tensor, *given[i], axis)) continue;
      const kj_tensor wanted = view_of(tensor, given[i]->dtype, variables);
      refuse("{}: shape {} is not {}, which is {}", tensor.name, format_extents(shape_of(*given[i])),
             axes_of(tensor), format_extents(shape_of(wanted)));
    }
    if (!tensor.folded) continue;
    const size_t first = first_folded_alike(description, given, tensor);
    const std::span own = leading_shape(tensor, *given[i]);
    const std::span wanted = leading_shape(description.tensors[first], *given[first]);
    if (first == i || std::ranges::equal(own, wanted)) continue;
    refuse("{}: its leading axes are {}, and those of {} are {}", tensor.name, format_extents(own),
           description.tensors[first].name, format_extents(wanted));
  }
}

kj_tensor view_of(const TensorArgument& tensor, kj_dtype dtype, const Variables& variables) {
  std::array<int64_t, KJ_MAX_RANK> shape{};
  std::ranges::transform(tensor.shape, shape.begin(),
                         [&](const Axis& axis) { return axis.extent(variables); });
  return kj_contiguous(nullptr, dtype, static_cast<int32_t>(tensor.shape.size()), shape.data());
}

std::string axes_of(const TensorArgument& tensor) {
  return format("[{}{}]", tensor.folded ? "..." : "",
                join(tensor.shape, ", ", [](const Axis& axis) { return axis.extent.text(); }));
}

}  // namespace kjit::user
