// How every variant's calls are cut into work tiles, and the kernels that go around its own: those that
// classify a mask's tiles and plan before it, and split-KV's combine after it. See
// templates/attention/schedule_args.h.
#pragma once

#include "ops/attention/attention.h"

namespace kjit::attention {

// A variant's own kernel, and those of the others that the problem may need.
std::vector<KernelSpec> with_helper_kernels(const Problem& problem, KernelSpec main, bool splits);

// It has a fixed bound, since split-KV only has to fill the GPU.
size_t schedule_workspace_size(const Problem& problem);

inline constexpr int64_t kNoSplits = 0;

struct TileShape {
  int64_t rows;
  int64_t pack;
  int64_t keys;
  int64_t least_keys;     // of a split, or kNoSplits
  int64_t dv_blocks = 1;  // work tiles that differ only in the output's columns
};

// Fills in a call's Schedule, and launches the kernels before and after the variant's own.
class Scheduler {
 public:
  // Launches the kernel that classifies a mask's tiles, where that pays.
  Scheduler(CheckedCall& checked, kj::attention::Args& args, const TileShape& shape, LaunchSink& sink);

  // Without split-KV. With cu_seqlens_q it is a bound.
  [[nodiscard]] int64_t unsplit_tiles() const { return unsplit_tiles_; }
  // The most that one work tile sees.
  [[nodiscard]] int64_t keys() const { return keys_; }
  // That the keys allow.
  [[nodiscard]] int64_t most_splits() const { return args_.schedule.splits; }

  // Deals out so many work tiles among a few sequences with a few queries, if that is what the call has.
  bool share_splits(int64_t tiles);
  // Otherwise: launches the plan kernel, if the lengths can differ and the workspace holds its lists.
  // Split-KV then aims for so many work tiles if all have a few rows, or if all have many.
  bool plan(int64_t narrow_tiles, int64_t wide_tiles);
  // Otherwise: the most splits that every sequence has room for, and taking so many.
  [[nodiscard]] int64_t most_even_splits() const;
  void split_evenly(int64_t splits);
  // Or, where a sequence is one M block: splits only those that a persistent grid's last round would have, so
  // that it fills that round. False, with nothing done, if there is no such round.
  bool split_last_round(int64_t blocks);
  // After either. A last round that would leave most blocks idle has its work tiles cut into parts.
  void order_for_persistent_grid(int64_t blocks, int64_t most_parts);

  // After any of those: a bound, with a plan.
  [[nodiscard]] int64_t work_tiles() const { return args_.schedule.work_tiles; }
  // The variant's kernel, and the combine.
  void launch(Launch main);

 private:
  void classify_mask();
  void submit(Launch launch);
  void place_partials(std::byte* start, int64_t rows);

  const Problem& problem_;
  std::byte* workspace_;
  int64_t workspace_bytes_;  // that are still free, from its start
  kj::attention::Args& args_;
  TileShape shape_;
  LaunchSink& sink_;
  int64_t tiles_per_block_;  // the work tiles of one M block
  int64_t unsplit_tiles_;
  int64_t keys_;
  int64_t combined_rows_ = 0;  // a bound
  bool has_launched_ = false;
};

}  // namespace kjit::attention
