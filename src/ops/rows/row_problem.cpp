#include "ops/rows/row_problem.h"

namespace kjit::rows {

void set_rows_and_cols(std::span<const int64_t> shape, const Field& cols, Problem& problem) {
  int64_t rows = 1;
  for (const int64_t extent : shape.first(shape.size() - 1)) {
    if (__builtin_mul_overflow(rows, extent, &rows)) {
      refuse("shape {} has too many rows", format_extents(shape));
    }
  }
  cols.check(shape.back());
  cols.set(problem, shape.back());
  kRowsField.check(rows);
  kRowsField.set(problem, rows);
}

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
