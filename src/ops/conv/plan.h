// What a complete choice comes to: its kernels, its tiles and its share of the workspace.
#pragma once

#include "ops/conv/conv.h"

namespace kjit::conv {

enum class Kind : uint8_t { portable, tensor_core, hopper };
enum Param : uint8_t { kWinograd, kBlockM, kBlockN };

inline Kind kind_of(const Choice& choice) {
  return static_cast<Kind>(choice.variant - all_variants().data());
}

// The three add up to less than 256 MiB.
inline constexpr int64_t kMaxWinogradWeightBytes = 128 << 20;  // made anew by a call with plain weights
inline constexpr int64_t kChunkBytes = 96 << 20;

inline int64_t prepared_bytes(const Problem& problem, Form form) {
  return problem.compiled[kOutChannels] * form.positions(taps_of(problem)) *
         form.padded_channels(problem.compiled[kInChannels]) * dtype_size(operand_dtype(problem));
}

// Whether the GEMM cannot read x where it lies.
inline bool stages(const Problem& problem, Form form) {
  const auto& has = problem.compiled;
  return form.winograd != 0 || form.bf16x3 || !is_channels_last(problem) || has[kAligned] == 0 ||
         operand_dtype(problem) != has[kDtype] || form.padded_channels(has[kInChannels]) != has[kInChannels];
}

// Positions in Op::kernels. Prepare comes last, where there is one.
enum KernelIndex : uint8_t { kGemm, kFinish, kStage };

struct Tiling {
  int64_t threads;
  int64_t step_bytes;  // of a pixel's channels, in one step
  int64_t stages = 0;
  int64_t shared_bytes = 0;
  // Of `hopper` alone.
  bool halo = false;
  int64_t patch_height = 0;
  int64_t patch_width = 0;
  int64_t patch_stages = 0;
};

Tiling tiling_of(const Problem& problem, const Choice& choice);

}  // namespace kjit::conv
