#include "ops/attention/variants.h"

#include "core/text.h"
#include "ops/attention/expression.h"

namespace kjit::attention {
namespace {

constexpr Field kRowWarpsParam{.name = "row_warps", .slot = kRowWarps, .max = 8, .alias = "warps_m"};
constexpr Field kValueWarpsParam{.name = "value_warps", .slot = kValueWarps, .max = 8, .alias = "warps_n"};
constexpr Field kKeysParam{
    .name = "keys", .slot = kTileKeys, .min = 16, .max = 256, .step = 16, .alias = "block_n"};
constexpr Field kStagesParam{.name = "stages", .slot = kStages, .min = 0, .max = 8};
constexpr Field kBlocksParam{.name = "blocks_per_multiprocessor",
                             .slot = kBlocksPerMultiprocessor,
                             .max = 64,
                             .alias = "blocks_per_sm"};
constexpr Field kFragmentsParam{.name = "fragments", .slot = kFragments, .max = 2, .alias = "mma_m"};

constexpr std::array kPortableParams{
    kRowWarpsParam, kValueWarpsParam,
    Field{.name = "keys", .slot = kTileKeys, .min = 8, .max = 64, .step = 8, .alias = "block_n"},
    kBlocksParam, kFragmentsParam};
constexpr std::array kTensorCoreParams{kRowWarpsParam, kValueWarpsParam, kKeysParam, kStagesParam,
                                       kFragmentsParam};
constexpr std::array kDecodeParams{kRowWarpsParam, kValueWarpsParam, kKeysParam, kStagesParam, kBlocksParam};
constexpr std::array kHopperParams{
    Field{.name = "consumers", .slot = kConsumers, .max = 3},
    Field{.name = "columns", .slot = kSliceColumns, .min = 16, .max = 256, .step = 16, .alias = "block_dv"},
    kKeysParam, Field{.name = "stages", .slot = kStages, .min = 2, .max = 8}, kBlocksParam};
constexpr std::array kVariants{
    Variant{"portable", kPortableParams}, Variant{"tensor_core", kTensorCoreParams, kNeedsMmaSync},
    Variant{"decode", kDecodeParams, kNeedsMmaSync}, Variant{"hopper", kHopperParams, kNeedsWgmma}};

}  // namespace

std::span<const Variant> all_variants() { return kVariants; }

// Head counts stay run-time arguments, so that layers and ranks share kernels.
KernelSpec spec_with_options(const Solution& solution, std::string_view file, std::string_view type,
                             std::string_view more) {
  const auto& [problem, choice] = solution;
  const auto& has = problem.compiled;
  const bool own_variant = has[kExpression] != 0;
  KernelSpec spec{
      .name = format("attention_{}_{}_{}", choice.variant->name, dtype_name(has[kDtype]), has[kWidth]),
      .files = {file},
      .kernel = format("kj::attention::{}<Config, kj::attention::user::{}{}>", type,
                       own_variant ? "Expression" : "NoExpression", more),
      .config = {{"Q", element_type(problem, kDtype)},
                 {"Kv", element_type(problem, kKvDtype)},
                 {"Operand", KernelSpec::ElementType{operand_dtype(problem)}},
                 {"Mask", KernelSpec::ElementType{kMaskDtypes[has[kMaskKind]]}},
                 {"kHeadDim", has[kWidth]},
                 {"kHeadDimV", has[kValueWidth]},
                 {"kGqaGroup", group_of(problem)},
                 {"kAligned", has[kAligned] != 0},
                 {"kWindow", has[kWindow] != 0},
                 {"kSoftCap", has[kSoftCap] != 0},
                 {"kAlibi", has[kAlibi] != 0},
                 {"kSinks", has[kSinks] != 0},
                 {"kVarlen", has[kRagged] != 0},
                 {"kPageSize", has[kPageSize]},
                 {"kBlockN", choice.params[kTileKeys]},
                 {"kPageRun", stretch_of(solution.problem, choice)},
                 {"kSplitKv", kind_of(choice) == Kind::portable || kind_of(choice) == Kind::decode}},
      .user_code = own_variant ? find_expression(has[kExpression]).code : ""};
  problem.op->add_option_constants(problem, spec.config);
  return spec;
}

std::string AttentionOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  if (!choice.variant->exists_on(target)) return choice.variant->why_missing_on(target);
  if (kind_of(choice) != Kind::portable && operand_dtype(problem) == KJ_F32) {
    return "f32 goes to the tensor cores only with round_to_16_bits";
  }
  return kind_of(choice) == Kind::hopper ? hopper::legalize(problem, choice)
                                         : tiled::legalize(problem, target, choice);
}

std::vector<Choice> AttentionOp::recipes(const Problem& problem, const Target& target) const {
  std::vector<Choice> recipes;
  hopper::add_recipes(problem, recipes);
  tiled::add_recipes(problem, target, recipes);
  return recipes;
}

std::vector<KernelSpec> AttentionOp::kernels(const Solution& solution) const {
  return kind_of(solution.choice) == Kind::hopper ? std::vector{hopper::kernel(solution)}
                                                  : tiled::kernels(solution);
}

void AttentionOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  if (checked.notes<kj::attention::Args>().batch == 0) return;
  (kind_of(choice) == Kind::hopper ? hopper::launch : tiled::launch)(checked, choice, sink);
}

size_t AttentionOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  return tiled::workspace_size(problem);
}

}  // namespace kjit::attention
