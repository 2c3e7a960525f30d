#pragma once

#include "dispatch/op.h"

namespace kjit {

const Op& rms_norm_op();
const Op& layer_norm_op();
const Op& softmax_op();
const Op& rms_norm_backward_op();
const Op& layer_norm_backward_op();
const Op& group_norm_op();
const Op& attention_op();
const Op& merge_attention_op();
const Op& conv2d_op();
const Op& conv2d_weights_op();
const Op& conv3d_op();
const Op& quantize_op();
const Op& linear_op();
const Op& linear_weights_op();
const Op& experts_op();
const Op& rope_op();
const Op& sample_op();

// An op listed here gets every command, table, workload and test that is written against Op.
OpList built_in_ops();
// Only those of the first release have. A user's template may have had a later op's name first, and keeps it.
bool has_reserved_name(const Op& op);

// The ops that users' files name: those, and their own. The list stays valid, and as it is, when more are
// added.
OpList all_ops();
// In place of a user's op of its name, and in front of a built-in one. It must never be destroyed.
void add_op(const Op& op);

// Never destroyed, because another thread may still be in a call while the process exits.
template <class SomeOp, auto... kArguments>
const Op& forever() {
  static const Op* const op = new SomeOp(kArguments...);
  return *op;
}

}  // namespace kjit
