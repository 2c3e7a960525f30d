#include "ops/rows/row_problem.h"

namespace kjit::rows {

void complete_fields(Problem& problem, int64_t cols,
                     std::initializer_list<std::pair<int, int32_t>> defaults) {
  auto& compiled = problem.compiled;
  const int64_t element = dtype_size(compiled[kDtype]);
  const int64_t stated =
      compiled[kAlign] == kUnset ? kWidestAccess : std::max<int64_t>(compiled[kAlign], element);
  compiled[kAlign] = alignment_of(stated | cols * element);
  fill_unset(problem, defaults);
}

}  // namespace kjit::rows
