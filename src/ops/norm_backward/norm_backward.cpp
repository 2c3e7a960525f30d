// From a call to a problem, and from a choice to two launches.
#include "ops/norm_backward/norm_backward.h"

#include "core/error.h"
#include "ops/registry.h"

namespace kjit::norm_backward {
namespace {

constexpr std::array<RowRole, kTensors> kRoles{
    RowRole::stream,  RowRole::stream, RowRole::stream, RowRole::per_column, RowRole::per_row,
    RowRole::per_row, RowRole::stream, RowRole::stream, RowRole::per_column, RowRole::per_column};

// LayerNorm's own field comes last, so RMSNorm's are a prefix of these.
constexpr std::array kFields{
    kDtypeField,
    kColsField,
    kRowsField,
    kRowsPerColField,
    kAlignField,
    kOuterDimsField,
    dtype_field("x_dtype", kXDtype, kFloats),
    dtype_field("weight_dtype", kWeightDtype),
    flag_field("weight_offset", kOffsetWeight),
    flag_field("residual", kResidual),
    dtype_field("grad_weight_dtype", kGradWeightDtype),
    dtype_field("grad_bias_dtype", kGradBiasDtype),
};

// The block count is the choice's, not the GPU's, so that a choice gives the same bits on every GPU.
constexpr int64_t kMaxBlocks = 2048;
constexpr int64_t kDefaultBlocks = 256;
// Wide rows get fewer blocks, to keep each gradient's partial sums to this many floats.
constexpr int64_t kMaxPartialSums = int64_t{1} << 23;

constexpr Field kBlocksParam{.name = "blocks", .slot = kBlocks, .max = kMaxBlocks};
constexpr std::array kMultiRowParams{kThreadsPerRowParam, kVectorsParam, kRowsPerBlockParam,
                                     kBlockThreadsParam, kBlocksParam};
constexpr std::array kBlockParams{kThreadsParam, kVectorsParam, kBlocksParam};
constexpr std::array kVariants{Variant{"multi_row", kMultiRowParams}, Variant{"persistent", kBlockParams},
                               Variant{"looped", kBlockParams}};

enum Kernel : uint8_t { kRowKernel, kColumnKernel };

Kind kind_of(const Choice& choice) { return static_cast<Kind>(choice.variant - kVariants.data()); }

int64_t sums_in(const Problem& problem) {
  return (problem.compiled[kGradWeightDtype] != kNoDtype ? 1 : 0) +
         (problem.compiled[kGradBiasDtype] != kNoDtype ? 1 : 0);
}

Shape shape_of(const Problem& problem, Kind kind) {
  const auto& compiled = problem.compiled;
  Shape row =
      fixed_shape(problem, compiled[kCols], compiled[kCols], compiled[kAlign] / dtype_size(compiled[kDtype]));
  const int64_t one_row =
      row.words(compiled[kDtype]) + (1 + compiled[kResidual]) * row.words(compiled[kXDtype]);
  row.input_words = kind == Kind::looped ? one_row : 2 * one_row + sums_in(problem) * row.vector;
  row.weight_words = row.words(compiled[kWeightDtype]);
  return row;
}

void check_combination(const Problem& problem) {
  const auto& has = problem.compiled;
  if (has[kXDtype] != has[kDtype] && has[kXDtype] != KJ_F32) {
    refuse("x: dtype {} is not grad_out's dtype {}, or f32", dtype_name(has[kXDtype]),
           dtype_name(has[kDtype]));
  }
  if (has[kOffsetWeight] != 0 && has[kWeightDtype] == kNoDtype) {
    refuse("weight_offset: it is added to the weight, and there is none");
  }
}

}  // namespace

BackwardOp::BackwardOp(bool centred)
    : Op({.schema = centred ? kSchema<kj_layer_norm_backward_args> : kSchema<kj_rms_norm_backward_args>,
          .fields = std::span(kFields).first(kFields.size() - (centred ? 0 : 1)),
          .variants = kVariants,
          .needs_workspace = true}),
      centred_(centred) {}

void BackwardOp::validate(CheckedCall& checked) const {
  const Call& call = checked.call;
  Problem& problem = checked.problem;
  auto& args = checked.start_notes<kj::RowArgs<kTensors>>();
  const RowViews views = view_rows(checked, kRoles, args);
  set_common_fields(checked, views);
  require_dtype_of(checked, kGradX, kGradOut);
  require_dtype_of(checked, kGradResidualOut, kX);
  require_dtype_of(checked, kGradResidual, kX);
  require_finite("weight_offset", call.scalars[kWeightOffset].real);
  args.second_scalar = static_cast<float>(call.scalars[kWeightOffset].real);

  for (const auto& [field, operand] : {std::pair(kXDtype, kX),
                                       {kWeightDtype, kWeight},
                                       {kGradWeightDtype, kGradWeight},
                                       {kGradBiasDtype, kGradBias}}) {
    problem.compiled[field] = dtype_of(call, operand);
  }
  problem.compiled[kOffsetWeight] = call.scalars[kWeightOffset].real != 0 ? 1 : 0;
  problem.compiled[kResidual] = call.tensors[kGradResidualOut] != nullptr ? 1 : 0;
  check_combination(problem);
}

void BackwardOp::complete(Problem& problem) const {
  const auto& compiled = problem.compiled;
  const int32_t weight = compiled[kWeightDtype] == kUnset ? compiled[kDtype] : compiled[kWeightDtype];
  complete_fields(problem, compiled[kCols],
                  {{kXDtype, compiled[kDtype]},
                   {kWeightDtype, weight},
                   {kGradWeightDtype, weight},
                   {kGradBiasDtype, weight}});
  check_combination(problem);
}

std::string BackwardOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  const int64_t most = std::max<int64_t>(kMaxPartialSums / problem.compiled[kCols], 1);
  choice.params[kBlocks] = std::min(given_or(choice.params[kBlocks], kDefaultBlocks), most);
  return legalize_tiling(shape_of(problem, kind_of(choice)), target, kind_of(choice), 1, choice);
}

std::vector<Choice> BackwardOp::recipes(const Problem& problem, const Target& target) const {
  const int64_t vectors = shape_of(problem, Kind::looped).vectors();
  std::vector<Choice> all;
  for (const int64_t per_multiprocessor : {1, 2, 3, 4, 8}) {
    const int64_t blocks = std::min(per_multiprocessor * target.multiprocessors, kMaxBlocks);
    for (const int64_t slots : {1, 2, 3, 4}) {
      if (vectors <= 128 * slots) {
        all.push_back(choice_with(kVariants[0], {{kVectorsPerThread, slots}, {kBlocks, blocks}}));
      }
      if (vectors >= 32 * slots || slots == 1) {
        all.push_back(choice_with(kVariants[1], {{kVectorsPerThread, slots}, {kBlocks, blocks}}));
      }
    }
    for (const int64_t threads : {256, 512, 1024}) {
      if (per_multiprocessor == 1 ? threads == 256 || threads < vectors
                                  : per_multiprocessor == 2 && threads < vectors) {
        all.push_back(
            choice_with(kVariants[2], {{kTeam, threads}, {kVectorsPerThread, 2}, {kBlocks, blocks}}));
      }
    }
  }
  return all;
}

std::vector<KernelSpec> BackwardOp::kernels(const Solution& solution) const {
  const Problem& problem = solution.problem;
  const Kind kind = kind_of(solution.choice);
  const std::string_view dtype = dtype_name(problem.compiled[kDtype]);
  const std::vector<KernelSpec::Constant> gradients{{"GradWeight", element_type(problem, kGradWeightDtype)},
                                                    {"GradBias", element_type(problem, kGradBiasDtype)}};
  std::vector<KernelSpec::Constant> config =
      tiling_config(problem, shape_of(problem, kind), tiling_of(kind, solution.choice));
  config.insert(config.end(), gradients.begin(), gradients.end());
  config.insert(config.end(), {{"Grad", element_type(problem, kDtype)},
                               {"X", element_type(problem, kXDtype)},
                               {"Weight", element_type(problem, kWeightDtype)},
                               {"kCentred", centred_},
                               {"kOffsetWeight", problem.compiled[kOffsetWeight] != 0},
                               {"kResidual", problem.compiled[kResidual] != 0}});
  add_option_constants(problem, config);
  std::vector<KernelSpec> specs{
      {format("{}_{}_{}_{}", name(), solution.choice.variant->name, dtype, problem.compiled[kCols]),
       {"norm_backward/kernels.h"},
       format("kj::norm_backward::{}Gradients<Config>", kind == Kind::looped ? "Looped" : "Resident"),
       config}};
  if (sums_in(problem) > 0) {
    specs.push_back({format("{}_column_sums_{}", name(), dtype),
                     {"norm_backward/kernels.h"},
                     "kj::norm_backward::ColumnSums<Config>",
                     gradients});
  }
  return specs;
}

size_t BackwardOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  const int64_t cols = problem.compiled[kCols];
  return sums_in(problem) * sizeof(float) *
         std::min(std::min(problem.sizes[kRows], kMaxBlocks) * cols, std::max(kMaxPartialSums, cols));
}

void BackwardOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  auto& args = checked.notes<kj::RowArgs<kTensors>>();
  const Tiling tiling = tiling_of(kind_of(choice), choice);
  const uint64_t groups = (args.rows + tiling.rows_per_block - 1) / tiling.rows_per_block;
  args.blocks = std::min<uint64_t>(groups, choice.params[kBlocks]);
  if (groups > 0) {
    sink.submit({kRowKernel, {static_cast<uint32_t>(args.blocks), 1}, tiling.threads(), &args, sizeof args});
  }

  // With no rows it writes zeros.
  const auto sums = static_cast<uint32_t>(sums_in(checked.problem));
  if (sums > 0) {
    sink.submit({kColumnKernel,
                 {(args.cols + kSumColumns - 1) / kSumColumns, sums},
                 kSumThreads,
                 &args,
                 sizeof args});
  }
}

}  // namespace kjit::norm_backward

namespace kjit {

const Op& rms_norm_backward_op() { return forever<norm_backward::BackwardOp, /*centred=*/false>(); }
const Op& layer_norm_backward_op() { return forever<norm_backward::BackwardOp, /*centred=*/true>(); }

}  // namespace kjit
