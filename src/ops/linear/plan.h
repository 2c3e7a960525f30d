// What a complete choice comes to: its block, and its kernels.
#pragma once

#include "ops/common/amd_atom.h"
#include "ops/common/warp_specialized.h"
#include "ops/linear/linear.h"

namespace kjit::linear {

enum class Kind : uint8_t { portable, few_tokens, tensor_core, hopper, swap_ab, mfma, wmma };
// kBlockM counts tokens, and kBlockN the weight's rows.
enum Param : uint8_t {
  kBlockM,
  kBlockN,
  kWarps,
  kStages,
  kStagesX,
  kMma,
  kClusterM,
  kClusterN,
  kBlocksPerSm,
  kSplitK,
  kGeneration,
  kStepBytes
};

inline Kind kind_of(const Choice& choice) {
  return static_cast<Kind>(choice.variant - all_variants().data());
}
inline Choice recipe(Kind kind, Params params) {
  return {&all_variants()[static_cast<size_t>(kind)], params};
}

struct Block {
  int64_t threads;
  int64_t stages = 0;
  int64_t shared_bytes = 0;
  warp_specialized::Stages hopper{};
};

// ---- few_tokens.cpp ----
std::string legalize_few_tokens(const Problem& problem, const Target& target, Choice& choice);
std::vector<Choice> few_tokens_recipes(const Problem& problem, const Target& target);
Block few_tokens_block(const Problem& problem, const Choice& choice);

// The values of its parameter `mma`.
enum Multiplier : uint8_t { kByFma, kByMmaSync, kByMfma };

inline bool is_diagonal(const Choice& choice) {
  return choice.params[kMma] == kByMmaSync && choice.params[kBlockM] <= 2;
}

// ---- swap_ab.cpp ----
std::string legalize_swap_ab(const Problem& problem, const Target& target, Choice& choice);
std::vector<Choice> swap_ab_recipes(const Problem& problem);
Block swap_ab_block(const Problem& problem, const Choice& choice);

// ---- amd.cpp: `mfma` and `wmma` ----
std::string legalize_on_amd(const Problem& problem, const Target& target, Choice& choice);
std::vector<Choice> amd_recipes(const Problem& problem, const Target& target);
Block amd_block(const Choice& choice);
// Whether the atom multiplies both operands as they are stored.
bool amd_reads_as_stored(const Problem& problem, const Choice& choice);

// ---- tiled.cpp: the other three ----
std::string legalize_tiled(const Problem& problem, const Target& target, Choice& choice);
std::vector<Choice> tiled_recipes(const Problem& problem, const Target& target);
Block tiled_block(const Problem& problem, const Choice& choice);
// Of `hopper`, with a workspace for so many splits.
warp_specialized::Gemm hopper_gemm(const Problem& problem, warp_specialized::Tile tile, int64_t most_splits);
// The code of the tile, of a block or a cluster, that should take `hopper` the least time. It is 0 for a
// problem that is not for it.
double wave_tile(const Problem& problem, int sms);
double wave_tile_of(const Choice& recipe);
// Why TMA and wgmma cannot serve the problem, or "".
std::string refuse_wgmma(const Problem& problem);

inline Block block_of(const Problem& problem, const Choice& choice) {
  if (is_on_amd_atom(choice)) return amd_block(choice);
  return kind_of(choice) == Kind::few_tokens ? few_tokens_block(problem, choice)
         : kind_of(choice) == Kind::swap_ab  ? swap_ab_block(problem, choice)
                                             : tiled_block(problem, choice);
}

inline bool converts_weights(const Problem& problem) {
  return problem.compiled[kWeightDtype] != problem.compiled[kDtype];
}

// Of templates/gemm/multistage.h.
inline int64_t warps_across(const Choice& choice) {
  return std::max<int64_t>(choice.params[kBlockN] / 64, 2);
}
inline int64_t step_bytes_of(const Choice& choice) { return given_or(choice.params[kStepBytes], 64); }
inline int64_t stage_bytes_of(const Choice& choice) {
  return (choice.params[kBlockM] + choice.params[kBlockN]) *
         (step_bytes_of(choice) + (is_on_amd_atom(choice) ? 16 : 0));
}

// Of `hopper`.
inline int64_t cluster_of(const Choice& choice) {
  return given_or(choice.params[kClusterM], 1) * given_or(choice.params[kClusterN], 1);
}

// Of the output, in a block's or a cluster's tile.
inline int64_t tile_columns(const Problem& problem, const Choice& choice) {
  return given_or(choice.params[kClusterN], 1) * choice.params[kBlockN] / halves_of(problem);
}

// ---- gemm_launch.cpp ----
// Of the output, where a cluster's count as one.
int64_t tiles_of(const Problem& problem, const Choice& choice, int64_t tokens);
// Everything in `args` but work_tiles is set. The weights are `experts` matrices, one after another.
void launch_gemm(const Solution& solution, device::GemmArgs args, int64_t experts, LaunchSink& sink);

// Positions in Op::kernels, or kAbsent. The GEMM is the first.
struct KernelPlaces {
  static constexpr int kAbsent = 0;

  int finish = kAbsent;
  int norm_first = kAbsent;
  int quantize = kAbsent;

  KernelPlaces(const Problem& problem, const Choice& choice) {
    const bool few = kind_of(choice) == Kind::few_tokens;
    int last = 0;
    if (!few && kind_of(choice) != Kind::swap_ab && most_splits(problem) > 1) finish = ++last;
    if (has_norm(problem) && !(few && choice.params[kStagesX] != 0)) norm_first = ++last;
    if (has_dynamic_scales(problem)) quantize = ++last;
  }

  static int64_t most_splits(const Problem& problem) {
    constexpr int64_t kMaxSplits = 16;
    constexpr int64_t kLeastSteps = 2;
    return problem.compiled[kBatchInvariant] != 0
               ? 1
               : std::clamp<int64_t>(steps_of(problem) / kLeastSteps, 1, kMaxSplits);
  }
};

// Before dynamic scales, the GEMM writes the workspace in this dtype.
inline kj_dtype gemm_out_dtype(const Problem& problem) {
  return has_dynamic_scales(problem) ? usual_out_dtype(problem.compiled[kDtype])
                                     : problem.compiled[kOutDtype];
}

// The call of `quantize` that then follows.
Solution quantizing(const Problem& problem);

}  // namespace kjit::linear
