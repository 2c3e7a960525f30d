// What the problems of every op over rows have in common.
#pragma once

#include "ops/common/checks.h"
#include "ops/rows/row_views.h"

namespace kjit::rows {

// Shorter rows are never split, and so take no workspace.
inline constexpr int64_t kMinSplitCols = 16385;

// The first places in Problem::compiled and Problem::sizes. An op's own follow.
enum Compiled : uint8_t { kDtype, kCols, kAlign, kOuterDims, kBatchInvariant, kFirstOwnField };
enum Size : uint8_t { kRows };

inline constexpr Field kColsField{.name = "cols", .slot = kCols, .max = kMaxCols, .required = true};
inline constexpr Field kRowsField = size_field("rows", kRows, kMaxRows);
inline constexpr Field kRowsPerColField = derived_field("rows_per_col", [](const Problem& problem) {
  return static_cast<double>(problem.sizes[kRows]) / problem.compiled[kCols];
});
inline constexpr Field kAlignField = align_field(kAlign);
inline constexpr Field kOuterDimsField{
    .name = "outer_dims", .slot = kOuterDims, .max = kj::kMaxOuterDims, .follows_batch = true};
inline constexpr Field kBatchInvariantField = flag_field("batch_invariant", kBatchInvariant);
inline constexpr Argument kBatchInvariantRow{KJ_OPTION(batch_invariant, KJ_BATCH_INVARIANT),
                                             .slot = kBatchInvariant};

inline void set_common_fields(CheckedCall& checked, const RowViews& views) {
  Problem& problem = checked.problem;
  problem.compiled[kDtype] = dtype_of(checked.call, 0);
  problem.compiled[kCols] = static_cast<int32_t>(views.cols);
  problem.compiled[kAlign] = views.align;
  problem.compiled[kOuterDims] = views.outer_dims;
  problem.sizes[kRows] = std::max<int64_t>(views.rows, 1);
}

// Settles the alignment, and then does as fill_unset.
void complete_fields(Problem& problem, int64_t cols, std::initializer_list<std::pair<int, int32_t>> defaults);

}  // namespace kjit::rows
