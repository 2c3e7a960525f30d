// From a call to a problem, and from a problem to the template.
#include "ops/softmax/softmax.h"

#include <bit>

#include "ops/registry.h"

namespace kjit::softmax {
namespace {

constexpr std::array<RowRole, kTensors> kRoles{RowRole::stream, RowRole::stream, RowRole::broadcast};

constexpr Field kWidthField{
    .name = "cols", .stage = Field::Stage::size, .slot = kWidth, .max = kMaxCols, .required = true};
constexpr std::array kFields{
    kDtypeField,
    kWidthField,
    kRowsField,
    kAlignField,
    kOuterDimsField,
    kBatchInvariantField,
    dtype_field("mask_dtype", kMaskDtype),
    flag_field("log", kLog),
};

// Capacities double. For rows so wide that idle registers would cost occupancy they take halfway steps too,
// and for vocabularies quarter steps. Past kLargestCapacity no row fits on chip, so one kernel serves all.
constexpr int64_t kSmallestCapacity = 16;
constexpr int64_t kHalfStepsFrom = 4096;
constexpr int64_t kQuarterStepsFrom = 1 << 17;
constexpr int64_t kLargestCapacity = 1 << 19;

int64_t capacity_for(int64_t cols) {
  if (cols > kLargestCapacity) return kMaxCols;
  const auto power =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(cols, kSmallestCapacity))));
  const int64_t step = cols > kQuarterStepsFrom ? power / 8 : cols > kHalfStepsFrom ? power / 4 : power;
  return (std::max<int64_t>(cols, 1) + step - 1) & -step;
}

int64_t narrowest_with(int64_t capacity) {
  int64_t cols = 1;
  while (capacity_for(cols) < capacity) cols = capacity_for(cols) + 1;
  return cols;
}

int64_t widest_vector(const Problem& problem) { return kWidestAccess / dtype_size(problem.compiled[kDtype]); }

// Rows are aligned or they are not: the steps between would only multiply the kernels.
void classify(Problem& problem) {
  auto& compiled = problem.compiled;
  const int64_t cols = problem.sizes[kWidth];
  compiled[kCols] = static_cast<int32_t>(capacity_for(cols));
  if (compiled[kAlign] < kWidestAccess) compiled[kAlign] = static_cast<int32_t>(dtype_size(compiled[kDtype]));
  compiled[kWholeVectors] = compiled[kBatchInvariant] != 0 && cols % widest_vector(problem) == 0 ? 1 : 0;
}

}  // namespace

SoftmaxOp::SoftmaxOp() : RowOp(kSchema<kj_softmax_args>, kFields) {}

void SoftmaxOp::validate(CheckedCall& checked) const {
  const Call& call = checked.call;
  Problem& problem = checked.problem;
  auto& args = checked.start_notes<kj::RowArgs<kTensors>>();
  const RowViews views = view_rows(checked, kRoles, args);
  set_common_fields(checked, views);
  require_finite("scale", call.scalars[kScale].real);
  args.scalar = static_cast<float>(call.scalars[kScale].real);
  require_dtype_of(checked, kOut, kX);
  problem.sizes[kWidth] = views.cols;
  problem.compiled[kMaskDtype] = dtype_of(call, kMask);
  classify(problem);
}

void SoftmaxOp::complete(Problem& problem) const {
  complete_fields(problem, problem.sizes[kWidth], {});
  classify(problem);
}

// For each capacity, the widths that are whole vectors and those that are not.
std::vector<ProblemRange> SoftmaxOp::cover(const ProblemRange& stated) const {
  const int64_t vector = widest_vector(stated.smallest);
  const int64_t widest = stated.largest.sizes[kWidth];
  std::vector<ProblemRange> ranges;
  const auto add = [&](int64_t first, int64_t last) {
    if (first > last) return;
    ProblemRange& range = ranges.emplace_back(stated);
    range.smallest.sizes[kWidth] = first;
    range.largest.sizes[kWidth] = last;
    complete(range.smallest);
    complete(range.largest);
  };
  for (int64_t first = stated.smallest.sizes[kWidth]; first <= widest; first = capacity_for(first) + 1) {
    const int64_t last = std::min(capacity_for(first), widest);
    const size_t before = ranges.size();
    add((first + vector - 1) / vector * vector, last / vector * vector);
    if (stated.smallest.compiled[kAlign] == kWidestAccess && ranges.size() > before) continue;
    add(first + (first % vector == 0 ? 1 : 0), last - (last % vector == 0 ? 1 : 0));
  }
  return ranges;
}

Shape SoftmaxOp::shape(const Problem& problem) const {
  const auto& compiled = problem.compiled;
  const int64_t min_cols = compiled[kCols] == 0 ? 1 : narrowest_with(compiled[kCols]);
  const int64_t max_cols = compiled[kCols] == 0 ? kMaxCols : compiled[kCols];
  Shape row = is_batch_invariant(problem)
                  ? fixed_shape(problem, min_cols, max_cols,
                                compiled[kWholeVectors] != 0 ? widest_vector(problem) : 1)
                  : widest_shape(problem, min_cols, max_cols);
  row.input_words = row.words(compiled[kDtype]) + row.words(compiled[kMaskDtype]);
  return row;
}

RowOp::RowTemplate SoftmaxOp::row_template(const Problem& problem) const {
  return {"softmax/softmax.h",
          "kj::softmax::Row",
          {{"X", element_type(problem, kDtype)}, {"Mask", element_type(problem, kMaskDtype)}}};
}

void SoftmaxOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  launch_rows<kTensors>(checked, choice, sink);
}

}  // namespace kjit::softmax

const kjit::Op& kjit::softmax_op() { return forever<softmax::SoftmaxOp>(); }
