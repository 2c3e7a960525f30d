// The grid and the tensor maps of the GEMM itself.
#include "ops/linear/plan.h"

namespace kjit::linear {
namespace {

std::array<TensorMapping, 2> hopper_mappings(const Solution& solution, int64_t experts,
                                             device::HopperArgs& all) {
  const auto& [problem, choice] = solution;
  const auto& has = problem.compiled;
  const device::GemmArgs& args = all.rest;
  const int64_t size = element_size(problem);
  const int64_t block_k = 128 / size;
  const int64_t x = args.x.stride;
  const int64_t row = args.weight.stride;
  const bool interleaved = has[kInterleaved] != 0;
  return {{{&all.x,
            args.x.data,
            size,
            {has[kInFeatures], args.tokens, 1, 1},
            {x, x, x},
            {block_k, choice.params[kBlockM], 1, 1}},
           {&all.weight,
            args.weight.data,
            size,
            {has[kInFeatures], has[kOutFeatures], halves_of(problem), experts},
            {interleaved ? 2 * row : row, interleaved ? row : has[kOutFeatures] * row,
             weight_rows_of(problem) * row},
            {block_k, choice.params[kBlockN] / 2, 1, 1}}}};
}

}  // namespace

int64_t tiles_of(const Problem& problem, const Choice& choice, int64_t tokens) {
  return ceil_div(tokens, given_or(choice.params[kCluster], 1) * choice.params[kBlockM]) *
         ceil_div(problem.compiled[kOutFeatures], choice.params[kBlockN] / halves_of(problem));
}

void launch_gemm(const Solution& solution, device::GemmArgs args, int64_t experts, LaunchSink& sink) {
  const auto& [problem, choice] = solution;
  const int64_t cluster = given_or(choice.params[kCluster], 1);
  const Block block = block_of(problem, choice);
  args.work_tiles = tiles_of(problem, choice, args.tokens) * args.split_k;
  Launch launch{.blocks = blocks_in_lines(args.work_tiles),
                .threads = static_cast<uint32_t>(block.threads),
                .args = &args,
                .args_size = sizeof args,
                .cluster = static_cast<uint32_t>(cluster),
                .shared_bytes = static_cast<uint32_t>(block.shared_bytes)};
  if (kind_of(choice) != Kind::hopper) return sink.submit(launch);

  device::HopperArgs all{.rest = args};
  const std::array mappings = hopper_mappings(solution, experts, all);
  launch.blocks =
      blocks_in_lines(cluster * std::clamp<int64_t>(sink.multiprocessors() / cluster, 1, args.work_tiles));
  launch.args = &all;
  launch.args_size = sizeof all;
  launch.mappings = std::span(mappings).first(converts_weights(problem) ? 1 : 2);
  sink.submit(launch);
}

}  // namespace kjit::linear
