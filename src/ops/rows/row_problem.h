// What the problems of every op over rows have in common.
#pragma once

#include <cfloat>
#include <cmath>

#include "core/error.h"
#include "ops/rows/row_views.h"

namespace kjit::rows {

// The first places in Problem::compiled and Problem::sizes. An op's own follow.
enum Compiled : uint8_t { kDtype, kCols, kAlign, kOuterDims, kBatchInvariant, kFirstOwnField };
enum Size : uint8_t { kRows };

constexpr Field dtype_field(std::string_view name, int slot, kj_dtype first = kNoDtype,
                            kj_dtype last = KJ_BF16) {
  return {.name = name, .type = Field::Type::dtype, .slot = slot, .min = first, .max = last};
}

constexpr Field flag_field(std::string_view name, int slot) {
  return {.name = name, .type = Field::Type::flag, .slot = slot, .min = 0, .max = 1};
}

constexpr Field word_field(std::string_view name, int slot, std::span<const std::string_view> words) {
  return {.name = name,
          .type = Field::Type::word,
          .slot = slot,
          .min = 0,
          .max = std::ssize(words) - 1,
          .words = words};
}

inline constexpr Field kDtypeField{.name = "dtype",
                                   .type = Field::Type::dtype,
                                   .slot = kDtype,
                                   .min = KJ_F32,
                                   .max = KJ_BF16,
                                   .required = true};
inline constexpr Field kColsField{.name = "cols", .slot = kCols, .max = kMaxCols, .required = true};
inline constexpr Field kRowsField{.name = "rows",
                                  .stage = Field::Stage::size,
                                  .slot = kRows,
                                  .max = kMaxRows,
                                  .required = true,
                                  .follows_batch = true};
inline constexpr Field kRowsPerColField{.name = "rows_per_col",
                                        .stage = Field::Stage::derived,
                                        .follows_batch = true,
                                        .derive = [](const Problem& problem) {
                                          return static_cast<double>(problem.sizes[kRows]) /
                                                 problem.compiled[kCols];
                                        }};
inline constexpr Field kAlignField{.name = "align",
                                   .slot = kAlign,
                                   .min = 2,
                                   .max = kWidestAccess,
                                   .power_of_two = true,
                                   .follows_batch = true};
inline constexpr Field kOuterDimsField{
    .name = "outer_dims", .slot = kOuterDims, .max = kj::kMaxOuterDims, .follows_batch = true};
inline constexpr Field kBatchInvariantField = flag_field("batch_invariant", kBatchInvariant);

// Every call needs these, so they are inline.

// The dtype of an operand, or kNoDtype if the call left it out. It refuses a quantized one.
inline kj_dtype float_dtype(const CheckedCall& checked, size_t operand) {
  const kj_tensor* tensor = checked.call.tensors[operand];
  if (tensor == nullptr) return kNoDtype;
  if (is_quantized(tensor->dtype)) {
    refuse("{}: dtype {} is not f32, f16 or bf16", checked.operands[operand].name, dtype_name(tensor->dtype));
  }
  return tensor->dtype;
}

// Refuses an operand that is there and has another dtype than operand `like`.
inline void require_dtype_of(const CheckedCall& checked, size_t operand, size_t like) {
  const auto& tensors = checked.call.tensors;
  if (tensors[operand] == nullptr || tensors[operand]->dtype == tensors[like]->dtype) return;
  refuse("{}: dtype {} is not {}'s dtype {}", checked.operands[operand].name,
         dtype_name(tensors[operand]->dtype), checked.operands[like].name, dtype_name(tensors[like]->dtype));
}

// For a scalar that a kernel takes as an f32.
inline void require_finite(std::string_view name, double value) {
  if (!(std::abs(value) <= FLT_MAX)) refuse("{}: {} is not a finite f32 value", name, value);
}

inline void set_common_fields(CheckedCall& checked, const RowViews& views) {
  Problem& problem = checked.problem;
  problem.compiled[kDtype] = float_dtype(checked, 0);
  problem.compiled[kCols] = static_cast<int32_t>(views.cols);
  problem.compiled[kAlign] = views.align;
  problem.compiled[kOuterDims] = views.outer_dims;
  problem.sizes[kRows] = std::max<int64_t>(views.rows, 1);
}

void set_rows_and_cols(std::span<const int64_t> shape, const Field& cols, Problem& problem);

// Gives each compiled field that is unset its value from `defaults`, or else the least it can have.
void complete_fields(Problem& problem, int64_t cols, std::initializer_list<std::pair<int, int32_t>> defaults);

inline KernelSpec::ElementType element_type(const Problem& problem, int slot) {
  return {problem.compiled[slot]};
}

}  // namespace kjit::rows
