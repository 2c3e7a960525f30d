// Between the shapes that a description states and the tensors of a call.
#pragma once

#include "ops/user/description.h"

namespace kjit::user {

// In the description's order, and null where one is left out.
using GivenTensors = std::span<const kj_tensor* const>;

// How many of a view's axes the tensor's first one stands for.
inline int leading_rank(const TensorArgument& tensor, const kj_tensor& view) {
  return view.rank - static_cast<int>(tensor.shape.size()) + 1;
}
inline bool has_rank_of(const TensorArgument& tensor, const kj_tensor& view) {
  return tensor.folded ? leading_rank(tensor, view) >= 0 : leading_rank(tensor, view) == 1;
}

// Of one of the description's axes, in a view that has the tensor's rank.
int64_t extent_of(const TensorArgument& tensor, const kj_tensor& view, size_t axis);

// Refuses a wrong rank. Then finds each dimension from the first axis that is a multiple of it alone, and
// gives a bit for each found. One that only absent tensors would tell is 0, or its least if it is compiled.
uint32_t deduce(const Description& description, GivenTensors given, Variables& variables);

// The first of the given tensors whose leading axes stand for the same dimension as this one's do, or their
// count.
size_t first_folded_alike(const Description& description, GivenTensors given, const TensorArgument& tensor);

// Every call. Refuses a shape other than the one that the variables give.
void require_shapes(const Description& description, GivenTensors given, const Variables& variables);

// The dense view of a tensor, with one leading axis.
kj_tensor view_of(const TensorArgument& tensor, kj_dtype dtype, const Variables& variables);

// "[...rows, 2 * cols]"
std::string axes_of(const TensorArgument& tensor);

}  // namespace kjit::user
