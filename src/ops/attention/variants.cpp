#include "ops/attention/variants.h"

#include "ops/attention/schedule.h"

namespace kjit::attention {
namespace {

constexpr Field kWarpsMParam{.name = "row_warps", .slot = kWarpsM, .max = 8, .alias = "warps_m"};
constexpr Field kWarpsNParam{.name = "value_warps", .slot = kWarpsN, .max = 8, .alias = "warps_n"};
constexpr Field kBlockNParam{
    .name = "keys", .slot = kBlockN, .min = 16, .max = 256, .step = 16, .alias = "block_n"};
constexpr Field kStagesParam{.name = "stages", .slot = kStages, .min = 0, .max = 8};
constexpr Field kBlocksParam{
    .name = "blocks_per_multiprocessor", .slot = kBlocksPerSm, .max = 64, .alias = "blocks_per_sm"};
constexpr Field kMmaMParam{.name = "fragments", .slot = kMmaM, .max = 2, .alias = "mma_m"};

constexpr std::array kPortableParams{
    kWarpsMParam, kWarpsNParam,
    Field{.name = "keys", .slot = kBlockN, .min = 8, .max = 64, .step = 8, .alias = "block_n"}, kBlocksParam,
    kMmaMParam};
constexpr std::array kTensorCoreParams{kWarpsMParam, kWarpsNParam, kBlockNParam, kStagesParam, kMmaMParam};
constexpr std::array kDecodeParams{kWarpsMParam, kWarpsNParam, kBlockNParam, kStagesParam, kBlocksParam};
constexpr std::array kHopperParams{
    Field{.name = "consumers", .slot = kConsumers, .max = 3},
    Field{.name = "columns", .slot = kBlockDv, .min = 16, .max = 256, .step = 16, .alias = "block_dv"},
    kBlockNParam,
    Field{.name = "stages", .slot = kStages, .max = 8},
    kBlocksParam,
    Field{.name = "overlap", .slot = kOverlaps, .min = 0, .max = 1}};
constexpr std::array kMlaParams{kBlockNParam, Field{.name = "stages", .slot = kStages, .min = 2, .max = 8},
                                kBlocksParam};
constexpr std::array<Field, 6> amd_params(const Field& generation) {
  return {kWarpsMParam, kWarpsNParam, kBlockNParam, kBlocksParam, kMmaMParam, generation};
}
constexpr std::array kMfmaParams = amd_params(mfma_generation_param(kGeneration));
constexpr std::array kWmmaParams = amd_params(wmma_generation_param(kGeneration));
constexpr std::array kVariants{Variant{"portable", kPortableParams},
                               Variant{"tensor_core", kTensorCoreParams, kNeedsMmaSync},
                               Variant{"decode", kDecodeParams, kNeedsMmaSync},
                               Variant{"hopper", kHopperParams, kNeedsWgmma},
                               Variant{"mla", kMlaParams, kNeedsWgmma},
                               Variant{"mfma", kMfmaParams, kNeedsMfma},
                               Variant{"wmma", kWmmaParams, kNeedsWmma}};

}  // namespace

std::span<const Variant> all_variants() { return kVariants; }

std::string AttentionOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  if (!choice.variant->exists_on(target)) return choice.variant->why_missing_on(target);
  if (kind_of(choice) != Kind::portable && operand_dtype(problem) == KJ_F32) {
    return "f32 goes to the tensor cores only with round_to_16_bits";
  }
  return is_warp_specialized(choice) ? hopper::legalize(problem, choice)
                                     : tiled::legalize(problem, target, choice);
}

std::vector<Choice> AttentionOp::recipes(const Problem& problem, const Target& target) const {
  std::vector<Choice> recipes;
  hopper::add_recipes(problem, recipes);
  tiled::add_recipes(problem, target, recipes);
  return recipes;
}

std::vector<KernelSpec> AttentionOp::kernels(const Solution& solution) const {
  return is_warp_specialized(solution.choice) ? hopper::kernels(solution) : tiled::kernels(solution);
}

void AttentionOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  if (checked.notes<kj::attention::Args>().batch == 0) return;
  (is_warp_specialized(choice) ? hopper::launch : tiled::launch)(checked, choice, sink);
}

size_t AttentionOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  return schedule_workspace_size(problem);
}

}  // namespace kjit::attention
