// From a call to a problem, and from a choice to a launch.
#include "ops/norm/norm.h"

#include <cfloat>

#include "core/dtype.h"
#include "core/error.h"
#include "core/tensor.h"
#include "norm/args.h"
#include "ops/registry.h"
#include "ops/rows/row_variants.h"
#include "ops/rows/row_views.h"

namespace kjit {
namespace norm {
namespace {

using Access = Operand::Access;
using Stage = Field::Stage;
using Type = Field::Type;

// LayerNorm's own operands and fields come last, so RMSNorm's are a prefix of these.
constexpr std::array kOperands{
    Operand{"x", Access::read, true}, Operand{"weight"}, Operand{"out", Access::write, true, kX},
    Operand{"rstd", Access::write},   Operand{"bias"},   Operand{"mean", Access::write},
};

constexpr std::array kFields{
    Field{.name = "dtype",
          .type = Type::dtype,
          .slot = kDtype,
          .min = KJ_F32,
          .max = KJ_BF16,
          .required = true},
    Field{.name = "cols", .slot = kCols, .max = kMaxCols, .required = true},
    Field{.name = "rows", .stage = Stage::size, .slot = kRows, .max = kMaxRows, .required = true},
    Field{.name = "rows_per_col",
          .stage = Stage::derived,
          .derive =
              [](const Problem& problem) {
                return static_cast<double>(problem.sizes[kRows]) /
                       static_cast<double>(problem.compiled[kCols]);
              }},
    Field{.name = "align", .slot = kAlign, .min = 2, .max = kWidestAccess, .power_of_two = true},
    Field{.name = "outer_dims", .slot = kOuterDims, .max = kj::kMaxOuterDims},
    Field{.name = "weight_dtype", .type = Type::dtype, .slot = kWeightDtype, .min = kNoDtype, .max = KJ_BF16},
    Field{.name = "bias_dtype", .type = Type::dtype, .slot = kBiasDtype, .min = kNoDtype, .max = KJ_BF16},
};

kj_dtype dtype_in(const Problem& problem, Compiled field) {
  return static_cast<kj_dtype>(problem.compiled[field]);
}
void* data_of(const kj_tensor* tensor) { return tensor == nullptr ? nullptr : tensor->data; }

kj_dtype check_per_column(std::string_view name, const kj_tensor* tensor, int64_t cols) {
  if (tensor == nullptr) return kNoDtype;
  if (tensor->rank != 1 || tensor->shape[0] != cols) {
    refuse("{}: shape {} is not [{}], one value for each column of x", name,
           format_extents(shape_of(*tensor)), cols);
  }
  require_unit_stride(name, *tensor);
  return tensor->dtype;
}

void check_per_row(std::string_view name, const kj_tensor* tensor, const kj_tensor& x,
                   const RowViews& views) {
  if (tensor == nullptr) return;
  if (tensor->dtype != KJ_F32) refuse("{}: dtype {} is not f32", name, dtype_name(tensor->dtype));
  const auto outer = shape_of(x).first(x.rank - 1);
  const auto shape = shape_of(*tensor);
  const bool like_x = shape.size() >= outer.size() && std::equal(outer.begin(), outer.end(), shape.begin());
  if (element_count(*tensor) != views.rows || (!like_x && tensor->rank != 1)) {
    refuse("{}: shape {} is not {} or [{}], one value for each row of x", name, format_extents(shape),
           format_extents(outer), views.rows);
  }
  if (!is_dense(*tensor))
    refuse("{}: strides {} leave gaps, and it must be dense", name, format_extents(strides_of(*tensor)));
  if (views.cols == 0 && views.rows > 0) refuse("{}: the rows of x are empty, so they have none", name);
}

int64_t alignment(const Call& call, const RowViews& views) {
  return alignment_of(views.address_bits | reinterpret_cast<uintptr_t>(data_of(call.tensors[kWeight])) |
                      reinterpret_cast<uintptr_t>(data_of(call.tensors[kBias])));
}

RowLoad row_load(const Problem& problem) {
  const int64_t vector =
      std::max<int64_t>(problem.compiled[kAlign] / dtype_size(dtype_in(problem, kDtype)), 1);
  RowLoad load{problem.compiled[kCols] / vector, 0};
  for (const Compiled field : {kDtype, kWeightDtype, kBiasDtype}) {
    load.words_per_vector += (vector * dtype_size(dtype_in(problem, field)) + 3) / 4;
  }
  return load;
}

}  // namespace
}  // namespace norm

using namespace norm;

const Op& rms_norm_op() {
  static const Op* const op = new NormOp(/*centred=*/false);
  return *op;
}

const Op& layer_norm_op() {
  static const Op* const op = new NormOp(/*centred=*/true);
  return *op;
}

std::span<const Operand> NormOp::operands() const {
  return std::span(kOperands).first(centred_ ? kOperands.size() : size_t{kBias});
}
std::span<const Field> NormOp::fields() const {
  return std::span(kFields).first(kFields.size() - (centred_ ? 0 : 1));
}
std::span<const Variant> NormOp::variants() const { return row_variants(); }

Problem NormOp::problem_of(const Call& call) const {
  const kj_tensor& x = *call.tensors[kX];
  const kj_tensor& out = *call.tensors[kOut];
  if (out.dtype != x.dtype)
    refuse("out: dtype {} is not x's dtype {}", dtype_name(out.dtype), dtype_name(x.dtype));
  if (const double eps = call.scalars[kEps]; !(eps >= 0 && eps <= FLT_MAX)) {
    refuse("eps: {} is not a finite f32 value of 0 or more", eps);
  }
  const RowViews views = row_views(x, out);
  check_per_row("mean", call.tensors[kMean], x, views);
  check_per_row("rstd", call.tensors[kRstd], x, views);

  Problem problem{this};
  problem.compiled[kDtype] = x.dtype;
  problem.compiled[kCols] = views.cols;
  problem.compiled[kWeightDtype] = check_per_column("weight", call.tensors[kWeight], views.cols);
  problem.compiled[kBiasDtype] = check_per_column("bias", call.tensors[kBias], views.cols);
  problem.compiled[kAlign] = std::max(alignment(call, views), dtype_size(x.dtype));
  problem.compiled[kOuterDims] = views.outer_dims;
  problem.sizes[kRows] = views.rows;
  return problem;
}

void NormOp::apply_shape(std::span<const int64_t> shape, Problem& problem) const {
  int64_t rows = 1;
  for (const int64_t extent : shape.first(shape.size() - 1)) {
    if (__builtin_mul_overflow(rows, extent, &rows)) refuse("{} has too many rows", format_extents(shape));
  }
  problem.compiled[kCols] = shape.back();
  problem.sizes[kRows] = rows;
}

void NormOp::complete(Problem& problem) const {
  auto& compiled = problem.compiled;
  if (compiled[kWeightDtype] == kUnset) compiled[kWeightDtype] = compiled[kDtype];
  if (compiled[kBiasDtype] == kUnset) compiled[kBiasDtype] = compiled[kWeightDtype];
  if (compiled[kOuterDims] == kUnset) compiled[kOuterDims] = 1;
  const int64_t element = dtype_size(dtype_in(problem, kDtype));
  const int64_t stated = compiled[kAlign] == kUnset ? kWidestAccess : std::max(compiled[kAlign], element);
  compiled[kAlign] = alignment_of(stated | compiled[kCols] * element);
}

std::string NormOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  return legalize_row_choice(row_load(problem), target, choice);
}

std::vector<Choice> NormOp::choices(const Problem& problem, const Target& target) const {
  return row_choices(row_load(problem), target);
}

std::optional<Solution> NormOp::generic(const Problem& problem) const {
  Solution solution{problem, generic_row_choice()};
  solution.problem.compiled[kCols] = 0;
  solution.problem.compiled[kAlign] = kWidestAccess;
  solution.problem.compiled[kOuterDims] = kj::kMaxOuterDims;
  return solution;
}

std::vector<KernelSpec> NormOp::kernels(const Solution& solution) const {
  const Problem& problem = solution.problem;
  const RowTiling tiling = row_tiling(solution.choice);
  const int64_t cols = problem.compiled[kCols];
  const auto type = [&](Compiled field) { return KernelSpec::ElementType{dtype_in(problem, field)}; };
  const std::string_view specialized = tiling.resident ? "kj::ResidentNorm" : "kj::LoopedNorm";
  return {{
      .name = format("{}_{}_{}_{}", name(), solution.choice.variant->name,
                     dtype_name(dtype_in(problem, kDtype)), cols == 0 ? "generic" : std::to_string(cols)),
      .file = "norm/kernels.h",
      .kernel = cols == 0 ? "kj::GenericNorm" : specialized,
      .config = {{"X", type(kDtype)},
                 {"Weight", type(kWeightDtype)},
                 {"Bias", type(kBiasDtype)},
                 {"kCentred", centred_},
                 {"kCols", cols},
                 {"kAlign", problem.compiled[kAlign]},
                 {"kOuterDims", problem.compiled[kOuterDims]},
                 {"kTeamSize", tiling.team_size},
                 {"kRowsPerBlock", tiling.rows_per_block},
                 {"kX", tiling.x},
                 {"kSlots", tiling.slots}},
  }};
}

void NormOp::launch(const Call& call, const Choice& choice, LaunchSink& sink) const {
  const RowViews views = row_views(*call.tensors[kX], *call.tensors[kOut]);
  const RowTiling tiling = row_tiling(choice);
  Launch launch{.threads = tiling.threads()};
  const kj::NormArgs args{
      .x = call.tensors[kX]->data,
      .weight = data_of(call.tensors[kWeight]),
      .bias = data_of(call.tensors[kBias]),
      .out = call.tensors[kOut]->data,
      .mean = static_cast<float*>(data_of(call.tensors[kMean])),
      .rstd = static_cast<float*>(data_of(call.tensors[kRstd])),
      .eps = static_cast<float>(call.scalars[kEps]),
      .inverse_cols = static_cast<float>(1.0 / static_cast<double>(views.cols)),
      .x_strides = views.input,
      .out_strides = views.output,
      .grid = cover_rows(views, tiling.rows_per_block, launch),
      .align = static_cast<uint64_t>(alignment(call, views)),
  };
  launch.args = &args;
  launch.args_size = sizeof args;
  sink.submit(launch);
}

}  // namespace kjit
