// A call goes in chunks of images and rows, whose scratch fits a fixed bound. In 3D it goes a video at a
// time, and the images are its frames.
#pragma once

#include "ops/conv/plan.h"

namespace kjit::conv {

inline constexpr int64_t kMaxSplits = 16;
inline constexpr int64_t kLeastStepsToSplit = 9;

struct Chunk {
  int64_t images;
  int64_t rows;
};

inline int64_t image_count(const Problem& problem) {
  return problem.sizes[is_volume(problem) ? kDepth : kBatch];
}

// What a chunk's kernels pass to one another, in the order of the workspace. Doubles, since a workload's
// sizes can be vast.
struct Scratch {
  int64_t frames;
  std::array<int64_t, 2> sides;  // of the padded input, or in tiles
  double places;
  double folded_weight_bytes = 0;
  double tally_bytes = 0;
  double staged_bytes = 0;
  double partial_bytes = 0;  // Winograd's

  Scratch(const Path& path, Chunk chunk);

  [[nodiscard]] double bytes() const {
    return folded_weight_bytes + tally_bytes + staged_bytes + partial_bytes;
  }
};

// The largest that a call's chunks are.
Chunk chunk_of(const Path& path);
// What split-K's partials may take.
int64_t split_bytes(const Problem& problem);

}  // namespace kjit::conv
