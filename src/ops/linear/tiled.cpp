// The choices of the three mainloops in templates/gemm.
#include "mma/shapes.h"
#include "ops/linear/plan.h"

namespace kjit::linear {
namespace {

constexpr int64_t kHopperSharedBytes = (227 - 1) << 10;  // less the barriers
constexpr int64_t kSwizzleBytes = 128;
constexpr int64_t kMaxHopperStages = 12;
constexpr int64_t kMultistageStages = 4;

std::string legalize_hopper(const Problem& problem, const Target& target, Choice& choice) {
  const auto& has = problem.compiled;
  auto& params = choice.params;
  if (has[kDtype] == KJ_F32 || has[kDtype] == KJ_E4M3FNUZ) return "it is for f16, bf16 and e4m3fn";
  if (has[kAligned] == 0) return "TMA needs rows that start and end on 16 bytes";
  const bool fp8 = has[kDtype] == KJ_E4M3FN;
  const int64_t mmas = std::max<int64_t>(params[kBlockM] / (2 * kj::mma::kSm90Shape.m), 1);
  // fp8 keeps its sums twice, and the converter has the registers for 128 rows.
  const int64_t widest =
      std::min<int64_t>(converts_weights(problem) ? 128 : 256, (fp8 ? 192 : 256) / mmas / 32 * 32);
  params[kBlockN] = std::min({params[kBlockN], widest, round_up(weight_rows_of(problem), 32)});
  if (fp8 && has[kWeightScaling] == device::kBlockScales) {
    // Each half of a tile must lie in one block of scales.
    params[kBlockN] = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(params[kBlockN])));
    const bool halves_apart = has[kGated] != 0 && has[kInterleaved] == 0;
    if (halves_apart && has[kOutFeatures] % (params[kBlockN] / 2) != 0)
      return "the ups do not start on a half tile, so one would straddle two blocks of scales";
  }
  params[kCluster] = converts_weights(problem) ? 1 : given_or(params[kCluster], 1);
  return params[kCluster] == 1 ? "" : target.refuse_cluster(params[kCluster]);
}

}  // namespace

Block tiled_block(const Choice& choice) {
  const int64_t tokens = choice.params[kBlockM];
  const int64_t rows = choice.params[kBlockN];
  if (kind_of(choice) == Kind::portable) return {.threads = tokens * rows / 64};
  if (kind_of(choice) == Kind::tensor_core)
    return {4 * kj::mma::kSm80Shape.lanes, kMultistageStages,
            kMultistageStages * (tokens + rows) * (64 + 16)};
  const int64_t stage_bytes = (tokens + rows) * kSwizzleBytes;
  const int64_t stages = std::min(kHopperSharedBytes / stage_bytes, kMaxHopperStages);
  return {(tokens > kj::mma::kSm90Shape.m ? 3 : 2) * kj::mma::kSm90Shape.lanes, stages,
          stages * stage_bytes + 1024};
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
  std::vector<Choice> recipes;
  for (const auto& [tokens, rows] : {std::pair(64, 32),
                                     {64, 64},
                                     {64, 128},
                                     {64, 256},
                                     {128, 64},
                                     {128, 128},
                                     {128, 192},
                                     {128, 256},
                                     {256, 64},
                                     {256, 128}}) {
    if (tokens > 64 && tokens >= 2 * problem.sizes[kTokens]) continue;
    Choice hopper = recipe(Kind::hopper, {tokens, rows});
    recipes.push_back(hopper);
    hopper.params[kCluster] = 2;
    if (problem.sizes[kTokens] > tokens) recipes.push_back(hopper);
    if (tokens > 128 || (rows != 64 && rows != 128)) continue;
    recipes.push_back(recipe(Kind::tensor_core, {tokens, rows}));
    if (problem.compiled[kDtype] == KJ_F32 || !target.has_tensor_cores())
      recipes.push_back(recipe(Kind::portable, {tokens, rows}));
  }
  return recipes;
}

}  // namespace kjit::linear
