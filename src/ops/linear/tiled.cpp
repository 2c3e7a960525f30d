// The choices of the three mainloops in templates/gemm.
#include "mma/shapes.h"
#include "ops/linear/plan.h"

namespace kjit::linear {
namespace {

constexpr int64_t kMaxHopperStages = 12;
constexpr int64_t kMultistageStages = 4;

std::string legalize_hopper(const Problem& problem, const Target& target, Choice& choice) {
  const auto& has = problem.compiled;
  auto& params = choice.params;
  if (std::string why = refuse_wgmma(problem); !why.empty()) return why;
  if (converts_weights(problem)) return "it cannot dequantize the weights, as swap_ab does";
  const bool fp8 = has[kDtype] == KJ_E4M3FN;
  const int64_t mmas = std::max<int64_t>(params[kBlockM] / (2 * kj::mma::kSm90Shape.m), 1);
  params[kBlockN] = std::min({params[kBlockN], 256 / mmas, round_up(weight_rows_of(problem), 32)});
  if (fp8 && has[kWeightScaling] == device::kBlockScales) {
    // Each half of a tile must lie in one block of scales.
    params[kBlockN] = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(params[kBlockN])));
    const bool halves_apart = has[kGated] != 0 && has[kInterleaved] == 0;
    if (halves_apart && has[kOutFeatures] % (params[kBlockN] / 2) != 0)
      return "the ups do not start on a half tile, so one would straddle two blocks of scales";
  }
  params[kClusterM] = given_or(params[kClusterM], 1);
  params[kClusterN] = given_or(params[kClusterN], 1);
  if (cluster_of(choice) > 2) return "a cluster shares either the weights or x";
  return cluster_of(choice) == 1 ? "" : target.refuse_cluster(cluster_of(choice));
}

// See gemm/output_ring.h. The output leaves through shared memory where it is whole chunks of 16 bits. Small
// tiles are for calls in which a block has only one, so nothing would run under the stores.
Block hopper_block(const Problem& problem, const Choice& choice) {
  constexpr int64_t kChunkColumns = kSwizzleBytes / 2;
  const int64_t tokens = choice.params[kBlockM];
  const int64_t columns = choice.params[kBlockN] / halves_of(problem);
  const int64_t consumers = tokens > kj::mma::kSm90Shape.m ? 2 : 1;
  const bool stages_output = problem.compiled[kAlignedOut] != 0 && dtype_size(gemm_out_dtype(problem)) == 2 &&
                             columns % kChunkColumns == 0 && tokens * choice.params[kBlockN] > 128 * 128;
  const int64_t warps = 4 * consumers;
  const int64_t chunk_bytes = warps * kOutputChunkRows * kSwizzleBytes;  // with one for each warp
  const int64_t all_chunks =
      stages_output ? tokens / warps / kOutputChunkRows * (columns / kChunkColumns) : 0;
  const int64_t stage_bytes = (tokens + choice.params[kBlockN]) * kSwizzleBytes;
  const int64_t stages = std::min(
      (kHopperSharedBytes - std::min<int64_t>(all_chunks, 2) * chunk_bytes) / stage_bytes, kMaxHopperStages);
  const int64_t chunks = std::min(all_chunks, (kHopperSharedBytes - stages * stage_bytes) / chunk_bytes);
  return {(1 + consumers) * kj::mma::kSm90Shape.lanes, stages,
          stages * stage_bytes + chunks * chunk_bytes + 1024, chunks};
}

}  // namespace

std::string refuse_wgmma(const Problem& problem) {
  const auto& has = problem.compiled;
  if (has[kDtype] == KJ_F32 || has[kDtype] == KJ_E4M3FNUZ) return "it is for f16, bf16 and e4m3fn";
  return has[kAligned] == 0 ? "TMA needs rows that start and end on 16 bytes" : "";
}

Block tiled_block(const Problem& problem, const Choice& choice) {
  if (kind_of(choice) == Kind::hopper) return hopper_block(problem, choice);
  const int64_t tokens = choice.params[kBlockM];
  const int64_t rows = choice.params[kBlockN];
  if (kind_of(choice) == Kind::portable) return {.threads = tokens * rows / 64};
  return {4 * kj::mma::kSm80Shape.lanes, kMultistageStages, kMultistageStages * (tokens + rows) * (64 + 16)};
}

std::string legalize_tiled(const Problem& problem, const Target& target, Choice& choice) {
  const auto& has = problem.compiled;
  auto& params = choice.params;
  params[kBlockM] = given_or(params[kBlockM], 128);
  params[kBlockN] = given_or(params[kBlockN], weight_rows_of(problem) <= 64 ? 64 : 128);
  if (kind_of(choice) == Kind::hopper) return legalize_hopper(problem, target, choice);
  if (kind_of(choice) == Kind::tensor_core && has[kDtype] == KJ_F32 &&
      (has[kTf32] == 0 || has[kAligned] == 0 || converts_weights(problem))) {
    return "f32 goes to the tensor cores only as tf32, with aligned rows and an f32 weight";
  }
  return "";
}

std::vector<Choice> tiled_recipes(const Problem& problem, const Target& target) {
  const int64_t tokens = problem.sizes[kTokens];
  std::vector<Choice> recipes;
  if (!target.has_warpgroups() || !refuse_wgmma(problem).empty()) {
    for (const auto& [block_m, rows] : {std::pair(64, 64), {64, 128}, {128, 64}, {128, 128}}) {
      if (block_m > 64 && tokens <= 64) continue;
      recipes.push_back(recipe(Kind::tensor_core, {block_m, rows}));
      if (problem.compiled[kDtype] == KJ_F32 || !target.has_tensor_cores())
        recipes.push_back(recipe(Kind::portable, {block_m, rows}));
    }
    return recipes;
  }
  // A tile, and the tokens that it is worth trying for.
  for (const auto& [block_m, rows, least, most] :
       std::initializer_list<std::array<int64_t, 4>>{{64, 32, 17, 128},
                                                     {64, 64, 17, 512},
                                                     {64, 128, 65, 512},
                                                     {128, 64, 65, 512},
                                                     {128, 96, 65, 512},
                                                     {128, 128, 65, kMaxTokens},
                                                     {128, 192, 129, kMaxTokens},
                                                     {128, 256, 129, kMaxTokens}}) {
    if (tokens < least || tokens > most) continue;
    recipes.push_back(recipe(Kind::hopper, {block_m, rows}));
    if (tokens <= block_m || (rows < 192 && block_m != 64)) continue;
    recipes.push_back(recipe(Kind::hopper, {block_m, rows}));
    recipes.back().params[problem.compiled[kGrouped] != 0 ? kClusterN : kClusterM] = 2;
  }
  return recipes;
}

}  // namespace kjit::linear
