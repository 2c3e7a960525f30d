// A call's launches, and its workspace. Grids are sized for the worst routing, so nothing returns to the
// host.
#include "ops/common/kernel_chain.h"
#include "ops/experts/experts.h"
#include "ops/linear/plan.h"

namespace kjit::experts {
namespace {

constexpr int64_t kTallestTile = 256;

// Each expert that has a pair may fill one tile only in part.
int64_t most_rows(const Problem& problem, int64_t tile_rows) {
  const auto [tokens, top_k, experts] = first_sizes<3>(problem);
  return tokens * top_k + std::min(experts, tokens * top_k) * (tile_rows - 1);
}

// The offset of each part.
struct Workspace {
  int64_t size = 0;
  int64_t ids, weights, rows, counts, token_tiles, sorted, inner;

  Workspace(const Problem& problem, int64_t gemm_rows)
      : ids(take(4 * most_rows(problem, 1))),
        weights(take(4 * most_rows(problem, 1))),
        rows(take(4 * most_rows(problem, 1))),
        counts(take(4 * problem.sizes[kHeldExperts])),
        token_tiles(take(sizeof(kj::linear::TokenTile) * gemm_rows)),
        sorted(take(gemm_rows * problem.compiled[kHidden] * element_size(problem))),
        inner(take(gemm_rows * problem.compiled[kInner] * element_size(problem))) {}

 private:
  int64_t take(int64_t bytes) { return std::exchange(size, size + round_up(bytes, kPartAlignment)); }
};

kj::linear::GemmArgs gemm_args(const Call& call, const Problem& gemm, Tensor weight, const Notes& notes,
                               void* in, void* out) {
  const size_t nth = weight - kGateUp;
  const int64_t features = gemm.compiled[linear::kInFeatures];
  return {
      .x = {in, features},
      .weight = {data_of(call, weight), features},
      .out = {out, gemm.compiled[linear::kOutFeatures]},
      .tokens = notes.args.tiles * notes.args.tile_rows,
      .split_k = 1,
      .token_tiles = notes.args.token_tiles,
      .starts_early = weight == kDown,
      .band_tokens = std::clamp<uint32_t>(2 * notes.args.tokens * notes.args.top_k / notes.args.held_experts,
                                          2 * kTallestTile, kj::linear::kBandTokens),
      .weight_scales = {static_cast<const float*>(data_of(call, kGateUpScale + nth)), linear::steps_of(gemm),
                        1},
      .bias = data_of(call, kGateUpBias + nth),
      .gate = notes.gate};
}

}  // namespace

void ExpertsOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  const Problem& problem = checked.problem;
  Notes notes = checked.notes<Notes>();
  device::Args& args = notes.args;
  args.tile_rows = choice.params[linear::kBlockM];
  args.tiles = most_rows(problem, args.tile_rows) / args.tile_rows;
  const Workspace parts(problem, int64_t{args.tiles} * args.tile_rows);
  const auto at = [&](int64_t offset) -> void* {
    return static_cast<std::byte*>(checked.call.workspace) + offset;
  };
  args.rows = static_cast<int*>(at(parts.rows));
  args.counts = static_cast<int*>(at(parts.counts));
  args.token_tiles = static_cast<kj::linear::TokenTile*>(at(parts.token_tiles));
  args.sorted = at(parts.sorted);

  KernelChain chain(sink);
  const auto submit = [&](KernelIndex kernel, int64_t blocks) {
    chain.next(kernel).submit({.blocks = blocks_in_lines(blocks),
                               .threads = device::kThreads,
                               .args = &args,
                               .args_size = sizeof args});
  };
  const auto multiply = [&](KernelIndex kernel, Tensor weight, int64_t from, int64_t to) {
    const Problem gemm = gemm_of(problem, weight);
    linear::launch_gemm({gemm, choice}, gemm_args(checked.call, gemm, weight, notes, at(from), at(to)),
                        args.held_experts, chain.next(kernel));
  };
  if (problem.compiled[kRoutedExperts] != 0) {
    args.ids = {at(parts.ids), 1, false};
    args.weights = static_cast<float*>(at(parts.weights));
    submit(kRoute, ceil_div(args.tokens, device::kThreads / device::kTokenLanes));
  }
  submit(kRank, args.held_experts);
  submit(kGather, ceil_div(int64_t{args.tokens} * args.top_k, device::kThreads / device::kTokenLanes));
  multiply(kGateUpGemm, kGateUp, parts.sorted, parts.inner);
  multiply(kDownGemm, kDown, parts.inner, parts.sorted);
  submit(kCombine,
         ceil_div(int64_t{args.tokens} * problem.compiled[kHidden] / kj::linear::kPiece, device::kThreads));
}

size_t ExpertsOp::workspace_size(const Problem& problem, const Target& target) const {
  return Workspace(problem, most_rows(problem, target.has_warpgroups() ? kTallestTile : kTallestTile / 2))
      .size;
}

}  // namespace kjit::experts
