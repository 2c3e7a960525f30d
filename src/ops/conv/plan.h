// What a complete choice comes to: its path, its kernels and its tiles.
#pragma once

#include "ops/common/amd_atom.h"
#include "ops/common/warp_specialized.h"
#include "ops/conv/conv.h"

namespace kjit::conv {

enum class Kind : uint8_t { portable, tensor_core, hopper, depthwise, mfma, wmma };
enum Param : uint8_t {
  kWinograd,
  kBlockM,
  kBlockN,
  kFold,
  kFlat,
  kTileRows,
  kTileColumns,
  kTmaStore,
  kGeneration
};

inline Kind kind_of(const Choice& choice) {
  return static_cast<Kind>(choice.variant - all_variants().data());
}

// With split-K's partials, these add up to less than 256 MiB.
inline constexpr int64_t kMaxWinogradWeightBytes = 128 << 20;  // made anew by a call with plain weights
inline constexpr int64_t kChunkBytes = 96 << 20;
inline constexpr int64_t kMaxFoldedWeightBytes = 16 << 20;  // a part of the chunk
inline constexpr int32_t kMaxFoldedChannels = 4;

inline int64_t prepared_bytes(const Problem& problem, Form form) {
  return problem.compiled[kOutChannels] * form.positions(taps_of(problem)) *
         form.padded_channels(per_group(problem, kInChannels)) * dtype_size(operand_dtype(problem));
}

// The channels that a partial statistic covers, or 0.
inline int64_t tally_run(const Problem& problem) {
  return std::array{0, 1, 4}[problem.compiled[kStatistics]];
}

// How x reaches the kernel that multiplies.
enum class Feed : uint8_t { in_place, staged, folded };

struct Path {
  Form form;
  Feed feed;
  // The convolution that this kernel sees.
  Problem inner;

  Path(const Problem& problem, Form weights, Feed input);
  static Path of(const Problem& problem, const Choice& choice);

  [[nodiscard]] int64_t padded_channels() const {
    return form.padded_channels(per_group(inner, kInChannels));
  }
  [[nodiscard]] int64_t phases() const { return form.upsampled ? kj::conv::kPhases : 1; }
};

// Of a GEMM that does not fold.
Feed usual_feed(const Problem& problem, Form form);
// Whether the problem can fold, but for the size of its weights.
bool suits_folding(const Problem& problem, Form form);

// What a choice has besides its main kernel, which is the first. Each is a position in Op::kernels, or 0.
struct KernelPlaces {
  int finish = 0;
  int feed = 0;  // Stage or Fold
  int prepare = 0;
  int planar = 0;  // the GEMM for the calls that it can read in place, though they are NCHW
  int measure = 0;
  int merge = 0;
  int count = 1;

  KernelPlaces(const Problem& problem, const Choice& choice, const Path& path);
};

// Whether the GEMM's own epilogue takes the statistics.
bool tallies_in_gemm(const Problem& problem, const Choice& choice, const Path& path);
bool may_split_k(const Problem& problem, const Choice& choice, const Path& path);

inline constexpr int64_t kMergeThreads = 512;

struct Tiling {
  int64_t threads;
  int64_t step_bytes;  // of a pixel's channels, in one step
  int64_t stages = 0;
  int64_t shared_bytes = 0;
  // Of `hopper` alone.
  bool halo = false;
  int64_t patch_height = 0;
  int64_t patch_width = 0;
  bool stores_by_tma = false;
  int64_t short_slices = 4;  // see warp_specialized.h
  warp_specialized::Stages hopper{};
};

// `planar` is for KernelPlaces::planar.
Tiling tiling_of(const Path& path, const Choice& choice, bool planar = false);
// Of `hopper`: whether one patch serves all of a frame's taps, and the channels of tiles that share them
// evenly.
bool has_halo(const Problem& inner);
int64_t even_columns(const Problem& problem, int64_t most);
// Whether `hopper` can store the output by TMA, in NCHW only where it reads planes.
bool suits_tma_store(const Problem& problem, const Choice& choice, const Path& path);

}  // namespace kjit::conv
