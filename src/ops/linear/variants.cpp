// The linear layer's variants, and the kernels of each.
#include "ops/linear/plan.h"
#include "ops/quantize/schema.h"
#include "ops/registry.h"

namespace kjit::linear {
namespace {

constexpr Field power_of_two_param(std::string_view name, int slot, int64_t min, int64_t max) {
  return {.name = name, .slot = slot, .min = min, .max = max, .power_of_two = true};
}

constexpr Field kBlocksPerSmParam{.name = "blocks_per_sm", .slot = kBlocksPerSm, .max = 16};

constexpr std::array kTiledParams{power_of_two_param("block_m", kBlockM, 64, 128),
                                  power_of_two_param("block_n", kBlockN, 64, 128)};
constexpr std::array kTensorCoreParams{kTiledParams[0], power_of_two_param("block_n", kBlockN, 64, 256),
                                       power_of_two_param("step_bytes", kStepBytes, 64, 128),
                                       Field{.name = "stages", .slot = kStages, .min = 2, .max = 4}};
constexpr std::array kFewTokensParams{power_of_two_param("block_m", kBlockM, 1, 64),
                                      power_of_two_param("block_n", kBlockN, 16, 64),
                                      power_of_two_param("warps", kWarps, 2, 16),
                                      Field{.name = "stages", .slot = kStages, .max = 8},
                                      Field{.name = "stage_x", .slot = kStagesX, .min = 0, .max = 1},
                                      Field{.name = "mma", .slot = kMma, .min = kByFma, .max = kByMfma},
                                      kBlocksPerSmParam};
constexpr std::array kHopperParams{
    power_of_two_param("block_m", kBlockM, 64, 256),
    Field{.name = "block_n", .slot = kBlockN, .min = 32, .max = 256, .step = 16},
    Field{.name = "cluster_m", .slot = kClusterM, .max = 2},
    Field{.name = "cluster_n", .slot = kClusterN, .max = 2}};
constexpr std::array kSwapAbParams{
    Field{.name = "block_m", .slot = kBlockM, .min = 16, .max = 256, .step = 16},
    power_of_two_param("block_n", kBlockN, 64, 256), kBlocksPerSmParam,
    Field{.name = "split_k", .slot = kSplitK, .max = kMaxClusterBlocks}};
constexpr std::array<Field, 3> amd_params(const Field& generation) {
  return {power_of_two_param("block_m", kBlockM, 32, 128), power_of_two_param("block_n", kBlockN, 64, 128),
          generation};
}
constexpr std::array kMfmaParams = amd_params(mfma_generation_param(kGeneration));
constexpr std::array kWmmaParams = amd_params(wmma_generation_param(kGeneration));
constexpr std::array kVariants{Variant{"portable", kTiledParams},
                               Variant{"few_tokens", kFewTokensParams},
                               Variant{"tensor_core", kTensorCoreParams, kNeedsMmaSync},
                               Variant{"hopper", kHopperParams, kNeedsWgmma},
                               Variant{"swap_ab", kSwapAbParams, kNeedsWgmma},
                               Variant{"mfma", kMfmaParams, kNeedsMfma},
                               Variant{"wmma", kWmmaParams, kNeedsWmma}};

// What the multiplier reads. Where fp8 has to be widened, f16 is the cheaper, and bf16 has the range for
// scales.
kj_dtype operand_dtype(const Problem& problem, const Choice& choice) {
  const auto& has = problem.compiled;
  const Kind kind = kind_of(choice);
  if (is_on_amd_atom(choice) && amd_reads_as_stored(problem, choice)) return has[kDtype];
  if (!kE4m3.has(has[kDtype]) || kind == Kind::hopper || kind == Kind::swap_ab) return has[kDtype];
  const bool scaled = has[kXScaling] == device::kGroupScales || has[kWeightScaling] == device::kBlockScales;
  return scaled && kind != Kind::few_tokens ? KJ_BF16 : KJ_F16;
}

std::string name_of(const Problem& problem, std::string_view kernel) {
  const auto& has = problem.compiled;
  return format("linear_{}_{}_{}_{}x{}", kernel, dtype_name(has[kDtype]),
                is_prepared(problem) ? kFormWords[has[kForm]] : dtype_name(has[kWeightDtype]),
                weight_rows_of(problem), has[kInFeatures]);
}

void add_input(const Problem& problem, bool normalizes, KernelSpec& spec) {
  const auto& has = problem.compiled;
  spec.config.insert(
      spec.config.end(),
      {{"X", element_type(problem, kDtype)},
       {"kInFeatures", has[kInFeatures]},
       {"kAligned", has[kAligned] != 0},
       {"NormWeight", KernelSpec::ElementType{normalizes ? has[kNormDtype] : kNoDtype}},
       {"NormResidual", KernelSpec::ElementType{normalizes ? has[kNormResidualDtype] : kNoDtype}}});
}

void add_output(const Problem& problem, KernelSpec& spec) {
  const auto& has = problem.compiled;
  spec.config.insert(spec.config.end(), {{"Out", output_type(gemm_out_dtype(problem), has[kFnuz224])},
                                         {"kOutFeatures", has[kOutFeatures]},
                                         {"kAlignedOut", has[kAlignedOut] != 0},
                                         {"kXScaling", has[kXScaling]},
                                         {"kWeightScaling", has[kWeightScaling]},
                                         {"Bias", element_type(problem, kBiasDtype)},
                                         {"kActivation", has[kActivation]},
                                         {"kGated", has[kGated] != 0},
                                         {"kGrouped", has[kGrouped] != 0},
                                         {"kInterleaved", has[kInterleaved] != 0},
                                         {"kUpFirst", has[kUpFirst] != 0},
                                         {"kGateTerms", has[kGateTerms] != 0},
                                         {"Residual", element_type(problem, kResidualDtype)}});
  add_epilogue(has[kEpilogue], spec);
}

// The kernel, and its template arguments after Config.
std::vector<Part> gemm_parts(const Choice& choice, const Block& block) {
  constexpr Part kLoader{"linear/tile_loader.h", "kj::linear::TileLoader"};
  constexpr Part kEpilogue{"linear/epilogue.h", "kj::linear::Epilogue<Config>"};
  switch (kind_of(choice)) {
    case Kind::portable: return {{"gemm/simt.h", "kj::gemm::Simt"}, kLoader, kEpilogue};
    case Kind::tensor_core:
      return {{"gemm/multistage.h", "kj::gemm::Multistage"}, kSm80Atom, kLoader, kEpilogue};
    case Kind::mfma:
    case Kind::wmma:
      return {{"gemm/multistage.h", "kj::gemm::Multistage"},
              AmdAtom(choice, kGeneration).part(),
              kLoader,
              kEpilogue};
    case Kind::hopper:
      return {{"gemm/warp_specialized.h", "kj::gemm::WarpSpecialized"},
              kSm90Atom,
              {"linear/tma_loader.h", "kj::linear::TmaLoader<Config>"},
              block.hopper.chunks == 0
                  ? kEpilogue
                  : Part{"linear/staged_epilogue.h", "kj::linear::StagedEpilogue<Config>"}};
    case Kind::swap_ab: return {{"linear/swap_ab.h", "kj::linear::SwapAb"}, kSm90Atom};
    case Kind::few_tokens: break;
  }
  constexpr Part kFewTokens{"linear/few_tokens.h", "kj::linear::FewTokens"};
  if (choice.params[kMma] == kByMfma)
    return {kFewTokens, {"linear/mfma_dot.h", "kj::linear::MfmaDot<Config>"}};
  return {kFewTokens, is_diagonal(choice) ? Part{"linear/diagonal_dot.h", "kj::linear::DiagonalDot<Config>"}
                      : choice.params[kMma] != 0 ? Part{"linear/mma_dot.h", "kj::linear::MmaDot<Config>"}
                                                 : Part{"linear/simt_dot.h", "kj::linear::SimtDot<Config>"}};
}

KernelSpec gemm_kernel(const Problem& problem, const Choice& choice, bool normalizes) {
  const auto& params = choice.params;
  const Kind kind = kind_of(choice);
  const Block block = block_of(problem, choice);
  KernelSpec spec{
      .name = name_of(problem, choice.variant->name),
      .config = {{"Weight", element_type(problem, kWeightDtype)},
                 {"kForm", problem.compiled[kForm]},
                 {"Operand", KernelSpec::ElementType{operand_dtype(problem, choice)}},
                 {"kBf16x3", false},
                 {"kBlockM", params[kBlockM]},
                 {"kBlockN", params[kBlockN]},
                 {"kStages", block.stages},
                 {"kWholeTiles", problem.compiled[kOutFeatures] % tile_columns(problem, choice) == 0}},
      .shared_bytes = block.shared_bytes};
  spec.assemble(gemm_parts(choice, block));
  add_input(problem, normalizes, spec);
  add_output(problem, spec);
  if (kind == Kind::few_tokens) {
    spec.config.insert(spec.config.end(), {{"kWarps", params[kWarps]},
                                           {"kStagesX", params[kStagesX] != 0},
                                           {"kBlocksPerSm", params[kBlocksPerSm]}});
    if (params[kMma] == kByMfma) leave_room_for_two_waves(spec);
  } else if (kind == Kind::swap_ab) {
    spec.config.push_back({"kBlocksPerSm", params[kBlocksPerSm]});
    spec.arch_specific = true;
  } else if (kind == Kind::hopper) {
    spec.config.insert(spec.config.end(),
                       {{"kClusterM", params[kClusterM]}, {"kClusterN", params[kClusterN]}});
    block.hopper.add_to(spec);
    spec.in_clusters = cluster_of(choice) > 1;
  } else if (kind == Kind::portable) {
    spec.config.push_back({"kGateSpan", params[kBlockN]});
  } else {
    spec.config.insert(spec.config.end(), {{"kGateSpan", params[kBlockN] / warps_across(choice)},
                                           {"kStepBytes", step_bytes_of(choice)}});
  }
  if (is_on_amd_atom(choice)) AmdAtom(choice, kGeneration).complete(spec, /*bf16x3=*/false);
  return spec;
}

}  // namespace

std::span<const Variant> all_variants() { return kVariants; }

Solution quantizing(const Problem& problem) {
  const auto& has = problem.compiled;
  Problem own{&quantize_op()};
  own.compiled[rows::kDtype] = gemm_out_dtype(problem);
  own.compiled[rows::kCols] = has[kOutFeatures];
  own.compiled[rows::kAlign] =
      static_cast<int32_t>(has[kAlignedOut] != 0 ? kWidestAccess : element_size(own));
  own.compiled[rows::kOuterDims] = 1;
  own.compiled[quantize::kOutDtype] = has[kOutDtype];
  own.compiled[quantize::kQuantization] = has[kQuantization];
  own.compiled[quantize::kFnuz224] = has[kFnuz224];
  return {own, own.op->generic(own).value().choice};  // a choice that is legal for every width
}

std::string LinearOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  if (!choice.variant->exists_on(target)) return choice.variant->why_missing_on(target);
  if (is_on_amd_atom(choice)) return legalize_on_amd(problem, target, choice);
  return kind_of(choice) == Kind::few_tokens ? legalize_few_tokens(problem, target, choice)
         : kind_of(choice) == Kind::swap_ab  ? legalize_swap_ab(problem, target, choice)
                                             : legalize_tiled(problem, target, choice);
}

std::vector<Choice> LinearOp::recipes(const Problem& problem, const Target& target) const {
  std::vector<Choice> all = few_tokens_recipes(problem, target);
  std::ranges::copy(swap_ab_recipes(problem), std::back_inserter(all));
  std::ranges::copy(tiled_recipes(problem, target), std::back_inserter(all));
  std::ranges::copy(amd_recipes(problem, target), std::back_inserter(all));
  return all;
}

std::vector<KernelSpec> LinearOp::kernels(const Solution& solution) const {
  const auto& [problem, choice] = solution;
  const KernelPlaces places(problem, choice);
  const std::string_view dtype = dtype_name(problem.compiled[kDtype]);
  std::vector<KernelSpec> kernels{gemm_kernel(problem, choice, places.norm_first == KernelPlaces::kAbsent)};
  if (places.finish != KernelPlaces::kAbsent) {
    kernels.push_back({format("linear_finish_{}_{}", dtype, weight_rows_of(problem)),
                       {"linear/finish.h"},
                       "kj::linear::Finish<Config>"});
    add_output(problem, kernels.back());
  }
  if (places.norm_first != KernelPlaces::kAbsent) {
    kernels.push_back({format("linear_norm_{}_{}", dtype, problem.compiled[kInFeatures]),
                       {"linear/norm.h"},
                       "kj::linear::NormFirst<Config>"});
    add_input(problem, /*normalizes=*/true, kernels.back());
  }
  if (places.quantize != KernelPlaces::kAbsent)
    kernels.push_back(quantize_op().kernels(quantizing(problem)).front());
  return kernels;
}

}  // namespace kjit::linear
