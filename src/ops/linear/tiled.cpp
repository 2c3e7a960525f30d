// The choices of the three mainloops in templates/gemm.
#include "mma/shapes.h"
#include "ops/linear/plan.h"

namespace kjit::linear {
namespace {

using warp_specialized::Tile;

// With up to so many tokens, `hopper` is not in the running.
constexpr int64_t kFewTokens = 16;
constexpr auto kHopperTiles = std::to_array<Tile>({{64, 32},
                                                   {64, 48},
                                                   {64, 64},
                                                   {64, 96},
                                                   {64, 128},
                                                   {128, 96},
                                                   {128, 128},
                                                   {128, 160},
                                                   {128, 192},
                                                   {128, 224},
                                                   {128, 256}});

// Each half of a tile must lie in one block of scales, and a gate's run must have its up's.
int64_t legal_columns(const Problem& problem, int64_t wanted) {
  const int64_t columns = round_up(std::min(wanted, weight_rows_of(problem)), 16 * halves_of(problem));
  if (problem.compiled[kWeightScaling] != device::kBlockScales) return std::max<int64_t>(columns, 32);
  return std::max<int64_t>(std::bit_floor<uint64_t>(columns), 32);
}

bool is_worth_trying(const Problem& problem, Tile tile) {
  const int64_t tokens = problem.sizes[kTokens];
  return tile.rows == 64 ? tokens > kFewTokens && tokens <= 512 : tokens > 64;
}

// Under PDL, blocks land on whichever SMs come free, and two with the same weights then share their reads
// from L2 only if they are a cluster. Times without PDL do not show that, so the tuner gets no say.
int64_t cluster_for(const Problem& problem, Tile tile) {
  const int64_t tokens = problem.sizes[kTokens];
  return tile.rows == 128 && ((tokens > 128 && tokens <= 256) || tokens > 2048) ? 2 : 1;
}

// Small tiles are for calls in which a block has only one, so nothing would run under the stores.
bool stages_output(const Problem& problem, Tile tile) {
  return problem.compiled[kAlignedOut] != 0 && dtype_size(gemm_out_dtype(problem)) == 2 &&
         tile.rows * tile.columns > 128 * 128;
}

std::string legalize_hopper(const Problem& problem, const Target& target, Choice& choice) {
  const auto& has = problem.compiled;
  auto& params = choice.params;
  if (std::string why = refuse_wgmma(problem); !why.empty()) return why;
  if (converts_weights(problem)) return "it cannot dequantize the weights, as swap_ab does";
  const bool fp8 = has[kDtype] == KJ_E4M3FN;
  const int64_t mmas = std::max<int64_t>(params[kBlockM] / (2 * kj::mma::kSm90Shape.m), 1);
  params[kBlockN] = legal_columns(problem, std::min(params[kBlockN], 256 / mmas));
  if (fp8 && has[kWeightScaling] == device::kBlockScales) {
    const bool halves_apart = has[kGated] != 0 && has[kInterleaved] == 0;
    if (halves_apart && has[kOutFeatures] % (params[kBlockN] / 2) != 0)
      return "the ups do not start on a half tile, so one would straddle two blocks of scales";
  }
  params[kClusterM] = given_or(params[kClusterM], 1);
  params[kClusterN] = given_or(params[kClusterN], 1);
  if (cluster_of(choice) > 2) return "a cluster shares either the weights or x";
  return cluster_of(choice) == 1 ? "" : target.refuse_cluster(cluster_of(choice));
}

// A step of whole cache lines loads fastest, but an operand that is converted waits in registers for a step.
std::string legalize_tensor_core(const Problem& problem, const Target& target, Choice& choice) {
  const auto& has = problem.compiled;
  auto& params = choice.params;
  const bool copies = has[kAligned] != 0 && !converts_weights(problem) && !kE4m3.has(has[kDtype]);
  if (has[kDtype] == KJ_F32 && (has[kTf32] == 0 || !copies))
    return "f32 goes to the tensor cores only as tf32, with aligned rows and an f32 weight";
  params[kStepBytes] = copies ? step_bytes_of(choice) : 64;
  const int64_t room = target.shared_bytes() / stage_bytes_of(choice);
  params[kStages] = std::min(given_or(params[kStages], 4), room);
  return room >= 2 ? "" : "two stages do not fit in shared memory";
}

Block hopper_block(const Problem& problem, const Choice& choice) {
  const auto& has = problem.compiled;
  const Tile tile{choice.params[kBlockM], choice.params[kBlockN]};
  const warp_specialized::Stages stages(
      tile, {.ring_columns = stages_output(problem, tile) ? tile.columns / halves_of(problem) : 0,
             .may_pair_steps =
                 has[kXScaling] != device::kGroupScales && has[kWeightScaling] != device::kBlockScales});
  return {stages.threads, stages.b, stages.shared_bytes, stages};
}

}  // namespace

warp_specialized::Gemm hopper_gemm(const Problem& problem, Tile tile, int64_t most_splits) {
  using Store = warp_specialized::Gemm::Store;
  constexpr int64_t kLeastSteps = 12;  // of a split
  return {
      .tile = tile,
      .tiles = ceil_div(problem.sizes[kTokens], tile.rows) * ceil_div(weight_rows_of(problem), tile.columns),
      .steps = steps_of(problem) * element_size(problem),
      .most_splits = std::min(most_splits, steps_of(problem) / kLeastSteps),
      .store = stages_output(problem, tile) ? Store::tma : Store::runs};
}

double wave_tile(const Problem& problem, int sms) {
  if (converts_weights(problem)) return 0;
  const int64_t most_splits = KernelPlaces::most_splits(problem);
  std::pair<int64_t, double> best{INT64_MAX, 0};
  for (const Tile tile : kHopperTiles) {
    if (!is_worth_trying(problem, tile)) continue;
    const Tile legal{tile.rows, legal_columns(problem, tile.columns)};
    const int64_t cluster = cluster_for(problem, tile);
    warp_specialized::Gemm gemm = hopper_gemm(problem, legal, most_splits);
    gemm.tiles = round_up(problem.sizes[kTokens], cluster * tile.rows) / tile.rows *
                 ceil_div(weight_rows_of(problem), legal.columns);
    best = std::min(best, {gemm.cycles(sms), Tile{cluster * tile.rows, tile.columns}.code()});
  }
  return best.second;
}

double wave_tile_of(const Choice& recipe) {
  if (kind_of(recipe) != Kind::hopper) return 0;
  return Tile{given_or(recipe.params[kClusterM], 1) * recipe.params[kBlockM], recipe.params[kBlockN]}.code();
}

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
  const int64_t stages = choice.params[kStages];
  return {2 * warps_across(choice) * kj::mma::kSm80Shape.lanes, stages, stages * stage_bytes_of(choice)};
}

std::string legalize_tiled(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  params[kBlockM] = given_or(params[kBlockM], 128);
  params[kBlockN] = given_or(params[kBlockN], weight_rows_of(problem) <= 64 ? 64 : 128);
  if (kind_of(choice) == Kind::hopper) return legalize_hopper(problem, target, choice);
  return kind_of(choice) == Kind::tensor_core ? legalize_tensor_core(problem, target, choice) : "";
}

std::vector<Choice> tiled_recipes(const Problem& problem, const Target& target) {
  const int64_t tokens = problem.sizes[kTokens];
  std::vector<Choice> recipes;
  if (!target.has_warpgroups() || !refuse_wgmma(problem).empty()) {
    for (const auto& [block_m, rows] : {std::pair(64, 64), {64, 128}, {128, 64}, {128, 128}, {128, 256}}) {
      if (block_m > 64 && tokens <= 64) continue;
      recipes.push_back(recipe(Kind::tensor_core, {block_m, rows}));
      recipes.push_back(recipe(Kind::tensor_core, {block_m, rows, kUnset, 3}));
      recipes.back().params[kStepBytes] = 128;
      if (rows <= 128 && (problem.compiled[kDtype] == KJ_F32 || !target.has_tensor_cores()))
        recipes.push_back(recipe(Kind::portable, {block_m, rows}));
    }
    return recipes;
  }
  for (const Tile tile : kHopperTiles) {
    if (!is_worth_trying(problem, tile)) continue;
    const Choice alone = recipe(Kind::hopper, {tile.rows, tile.columns});
    Choice& choice = recipes.emplace_back(alone);
    if (tile.rows == 64) continue;
    if (problem.compiled[kGrouped] == 0) {
      if (cluster_for(problem, tile) == 2) choice.params[kClusterM] = 2;
    } else {
      recipes.emplace_back(alone).params[kClusterN] = 2;
    }
  }
  return recipes;
}

}  // namespace kjit::linear
