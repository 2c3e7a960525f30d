// What a complete choice comes to: its block, and its kernels.
#pragma once

#include "ops/linear/linear.h"

namespace kjit::linear {

enum class Kind : uint8_t { portable, few_tokens, tensor_core, hopper };
// kBlockM counts tokens, and kBlockN the weight's rows.
enum Param : uint8_t { kBlockM, kBlockN, kWarps, kStages, kStagesX, kMma, kCluster };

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
};

// ---- few_tokens.cpp ----
std::string legalize_few_tokens(const Problem& problem, const Target& target, Choice& choice);
std::vector<Choice> few_tokens_recipes(const Problem& problem);
Block few_tokens_block(const Problem& problem, const Choice& choice);

// ---- tiled.cpp: the other three ----
std::string legalize_tiled(const Problem& problem, const Target& target, Choice& choice);
std::vector<Choice> tiled_recipes(const Problem& problem, const Target& target);
Block tiled_block(const Choice& choice);

inline Block block_of(const Problem& problem, const Choice& choice) {
  return kind_of(choice) == Kind::few_tokens ? few_tokens_block(problem, choice) : tiled_block(choice);
}

// Whether `hopper` dequantizes the weights in registers, and so takes no map of them.
inline bool converts_weights(const Problem& problem) {
  return problem.compiled[kWeightDtype] != problem.compiled[kDtype];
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
    if (!few && most_splits(problem) > 1) finish = ++last;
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
