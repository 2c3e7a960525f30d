#include "ops/registry.h"

namespace kjit {

OpList all_ops() {
  static const std::array ops{
      &rms_norm_op(),   &layer_norm_op(), &softmax_op(), &rms_norm_backward_op(), &layer_norm_backward_op(),
      &group_norm_op(), &attention_op(),  &conv2d_op(),  &conv2d_weights_op()};
  return ops;
}

}  // namespace kjit
