// Made-up layouts for the rows of a problem.
#pragma once

#include <random>
#include <span>

#include "dispatch/example.h"

namespace kjit {

struct RowLayoutWanted {
  kj_dtype dtype;
  int64_t rows;
  int64_t cols;
  int64_t outer_dims;  // met if the row count has that many factors
  int64_t align;
};

// A dense view of the given shape.
ExampleTensor dense_example(kj_dtype dtype, std::span<const int64_t> shape);

// With gaps between rows only where they are needed to keep axes apart, or at random if `random` is given.
// The shape depends on `wanted` alone.
ExampleTensor rows_example(const RowLayoutWanted& wanted, std::mt19937_64* random);

}  // namespace kjit
