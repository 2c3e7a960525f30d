#include "harness/harness.h"

#include "core/error.h"

namespace kjit {

Problem OpHarness::stand_in(const Problem& problem) const {
  constexpr double kCheckedBytes = 128 << 10;
  Problem small = problem;
  for (const Field& field : op_.fields()) {
    if (field.stage != Field::Stage::size || !field.follows_batch) continue;
    const int64_t given = field.get(problem);
    field.set(small, std::min<int64_t>(given, 3));
    while (field.get(small) < given && work(small).bytes < kCheckedBytes) {
      field.set(small, std::min(2 * field.get(small) + 1, given));
    }
  }
  return small;
}

void OpHarness::set_field(std::string_view name, int64_t value, Problem& problem) const {
  const Field& field = op_.fields()[position_of(name, "a field", names_of(op_.fields()))];
  field.check(value);
  field.set(problem, value);
}

void OpHarness::set_rows_and_cols(std::span<const int64_t> shape, Problem& problem) const {
  int64_t rows = 1;
  for (const int64_t extent : shape.first(shape.size() - 1)) {
    if (__builtin_mul_overflow(rows, extent, &rows))
      refuse("shape {} has too many rows", format_extents(shape));
  }
  set_field("cols", shape.back(), problem);
  set_field("rows", rows, problem);
}

Example example_of(const Problem& problem, uint64_t seed) {
  Example example = harness_of(*problem.op)->example(problem, seed);
  example.options |= problem.op->options_of(problem);
  return example;
}

}  // namespace kjit
