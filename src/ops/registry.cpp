#include "ops/registry.h"

namespace kjit {

OpList all_ops() {
  static const std::array ops{&rms_norm_op(), &layer_norm_op()};
  return ops;
}

}  // namespace kjit
