#include "capi/op_api.h"

#include <bit>

namespace kjit {

void refuse_options(kj_options others) {
  const Words names{"KJ_DEPENDENT_LAUNCH", "KJ_BATCH_INVARIANT",  "KJ_ROUND_BEFORE_WEIGHT",
                    "KJ_ROUND_SUM",        "KJ_GATE_BEFORE_NORM", "KJ_LOG_SOFTMAX"};
  const size_t bit = std::countr_zero(others);
  if (bit < names.size()) refuse("options: {} is not an option of this op", names[bit]);
  refuse("options: bit {} is not an option that kernjit {} knows", bit, kj_version());
}

}  // namespace kjit
