// The choices of templates/gemm/multistage.h on AMD's matrix cores.
#include "ops/linear/plan.h"

namespace kjit::linear {

bool amd_reads_as_stored(const Problem& problem, const Choice& choice) {
  const auto& has = problem.compiled;
  return AmdAtom(choice, kGeneration).multiplies(has[kDtype]) && has[kAligned] != 0 &&
         !converts_weights(problem) && has[kXScaling] != device::kGroupScales &&
         has[kWeightScaling] != device::kBlockScales;
}

Block amd_block(const Choice& choice) {
  const AmdAtom atom(choice, kGeneration);
  const int64_t stage_bytes = stage_bytes_of(choice);
  const int64_t stages = atom.gemm_stages(stage_bytes);
  return {4 * int64_t{atom.shape().lanes}, stages, stages * stage_bytes};
}

std::string legalize_on_amd(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  if (std::string why = legalize_generation(target, params[kGeneration]); !why.empty()) return why;
  if (problem.compiled[kDtype] == KJ_F32 && !amd_reads_as_stored(problem, choice))
    return "f32 goes only to MFMA, with aligned rows and an f32 weight";
  params[kBlockM] = given_or(params[kBlockM], 128);
  params[kBlockN] = std::min(given_or(params[kBlockN], weight_rows_of(problem) <= 64 ? 64 : 128),
                             AmdAtom(choice, kGeneration).most_gemm_outputs(1) / params[kBlockM]);
  return "";
}

std::vector<Choice> amd_recipes(const Problem& problem, const Target& target) {
  std::vector<Choice> recipes;
  for (const int64_t block_m : {32, 64, 128}) {
    if (block_m > 32 && problem.sizes[kTokens] <= block_m / 2) break;
    for (const int64_t rows : {64, 128})
      recipes.push_back(recipe(target.has_mfma() ? Kind::mfma : Kind::wmma, {block_m, rows}));
  }
  return recipes;
}

}  // namespace kjit::linear
