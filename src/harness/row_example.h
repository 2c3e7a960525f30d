// Made-up layouts for the tensors of a problem over rows.
#pragma once

#include "harness/example_parts.h"
#include "ops/rows/row_problem.h"

namespace kjit::rows {

// Seed 0 gives dense tensors, unless the problem's alignment or outer axes need otherwise. Other seeds add
// gaps, negative strides and offsets, and take the optional paths.
class Layouts {
 public:
  Layouts(const Problem& problem, int64_t cols, uint64_t seed);

  bool sometimes() { return varied_ && random_() % 2 == 0; }

  // For the first tensor, which alone makes sure that the call has the problem's alignment.
  ExampleTensor first(kj_dtype dtype);
  ExampleTensor stream(kj_dtype dtype);
  // An output that is sometimes the input itself.
  ExampleTensor output_over(const ExampleTensor& input, kj_dtype dtype);
  // With an extent of 1 on some axes, where that adds no outer axis to the problem's.
  ExampleTensor broadcast(kj_dtype dtype);
  ExampleTensor per_column(kj_dtype dtype);
  [[nodiscard]] ExampleTensor per_row() const;
  // f32. Sometimes with the groups as the slowest axis, as fp8 GEMMs want them.
  ExampleTensor groups(int64_t count);

 private:
  void misalign(ExampleTensor& tensor);

  std::vector<int64_t> shape_;  // as many outer axes as the problem, if its rows have that many factors
  int64_t align_;               // in elements
  bool is_widest_;
  bool varied_;
  std::mt19937_64 random_;
};

// For fp64 references: where each row of the first tensor finds its values in one that broadcasts to it.
std::span<const double> broadcast_row(const Call& call, const Values& values, size_t operand, size_t row);

}  // namespace kjit::rows
