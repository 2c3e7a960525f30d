#include "harness/registry.h"

#include "ops/registry.h"

namespace kjit {

std::unique_ptr<OpHarness> harness_of(const Op& op) {
  if (&op == &rms_norm_op() || &op == &layer_norm_op()) return norm_harness(op);
  if (&op == &softmax_op()) return softmax_harness(op);
  if (&op == &rms_norm_backward_op() || &op == &layer_norm_backward_op()) return norm_backward_harness(op);
  if (&op == &group_norm_op()) return group_norm_harness(op);
  if (&op == &attention_op()) return attention_harness(op);
  if (&op == &merge_attention_op()) return merge_attention_harness(op);
  if (&op == &conv2d_op() || &op == &conv3d_op()) return conv_harness(op);
  if (&op == &conv2d_weights_op()) return conv2d_weights_harness(op);
  if (&op == &quantize_op()) return quantize_harness(op);
  if (&op == &linear_op()) return linear_harness(op);
  if (&op == &linear_weights_op()) return linear_weights_harness(op);
  if (&op == &rope_op()) return rope_harness(op);
  if (&op == &sample_op()) return sample_harness(op);
  if (&op == &experts_op()) return experts_harness(op);
  return user_harness(op);
}

}  // namespace kjit
