// The choices of templates/linear/swap_ab.h.
#include "mma/shapes.h"
#include "ops/linear/plan.h"

namespace kjit::linear {
namespace {

constexpr kj::mma::Shape kAtom = kj::mma::kSm90Shape;
constexpr int64_t kWarpSize = 32;
constexpr int64_t kSharedBytesPerSm = 228 << 10;
constexpr int64_t kBookkeepingBytes = 1 << 10;  // of a block's Storage, and the driver takes as much again
constexpr int64_t kMaxStages = 16;
constexpr int64_t kLeastStages = 3;

int64_t warpgroups_of(const Choice& choice) { return choice.params[kBlockN] > kAtom.m ? 2 : 1; }
bool trades_registers(const Choice& choice) {
  return choice.params[kBlockM] * choice.params[kBlockN] > 192 * 128;
}
int64_t threads_of(const Choice& choice) {
  return warpgroups_of(choice) * kAtom.lanes + (trades_registers(choice) ? kAtom.lanes : kWarpSize);
}

// See SwapAbStage.
int64_t stage_bytes(const Problem& problem, const Choice& choice) {
  const auto& has = problem.compiled;
  const int64_t scale_words = is_prepared(problem) ? device::PreparedRow{has[kForm], 0}.scale_words_in_step()
                              : has[kWeightScaling] == device::kBlockScales ? 1
                                                                            : 0;
  const int64_t of_a_row = (is_prepared(problem) ? kStepK / 2 : 128) + 4 * scale_words;
  const int64_t of_a_token =
      (converts_weights(problem) ? 256 : 128) + (has[kXScaling] == device::kGroupScales ? 4 : 0);
  return round_up(choice.params[kBlockN] * of_a_row + choice.params[kBlockM] * of_a_token + 4, 1024);
}

int64_t sum_bytes(const Choice& choice) {
  return round_up(choice.params[kBlockM] * (4 * choice.params[kBlockN] + 16), 1024);
}

std::string why_not(const Problem& problem, const Choice& choice) {
  constexpr int64_t kOtherRegisters = 26;  // which ptxas needs beside a wgmma's own
  const auto& params = choice.params;
  const int64_t mmas = params[kBlockN] / warpgroups_of(choice) / kAtom.m;
  const int64_t registers =
      kOtherRegisters + mmas * (params[kBlockM] / 2 * (element_size(problem) == 1 ? 2 : 1) +
                                (converts_weights(problem) ? 36 : 0));
  // Each of an SM's four schedulers has a quarter of its registers, and a thread gets them in eights.
  const int64_t warps = ceil_div(params[kBlocksPerSm] * threads_of(choice) / kWarpSize, 4);
  const int64_t most = trades_registers(choice) && params[kBlocksPerSm] == 1
                           ? 224
                           : std::min<int64_t>(kRegistersPerSm / 4 / warps / kWarpSize / 8 * 8, 255);
  if (registers > most) return format("it takes about {} registers, above {}", registers, most);
  const int64_t room = kSharedBytesPerSm / params[kBlocksPerSm] - 2 * kBookkeepingBytes;
  if (const int64_t bytes = std::max(kLeastStages * stage_bytes(problem, choice), sum_bytes(choice));
      bytes > room)
    return format("it takes {} bytes of shared memory, above {}", bytes, room);
  return "";
}

}  // namespace

Block swap_ab_block(const Problem& problem, const Choice& choice) {
  const int64_t room = kSharedBytesPerSm / choice.params[kBlocksPerSm] - 2 * kBookkeepingBytes;
  const int64_t stages = std::min(room / stage_bytes(problem, choice), kMaxStages);
  return {threads_of(choice), stages,
          std::max(stages * stage_bytes(problem, choice), sum_bytes(choice)) + kBookkeepingBytes};
}

std::string legalize_swap_ab(const Problem& problem, const Target& target, Choice& choice) {
  if (std::string why = refuse_wgmma(problem); !why.empty()) return why;
  auto& params = choice.params;
  params[kBlockM] = given_or(params[kBlockM], 64);
  params[kBlockN] = given_or(params[kBlockN], 128);
  params[kSplitK] = std::min({given_or(params[kSplitK], kMaxClusterBlocks),
                              KernelPlaces::most_splits(problem), int64_t{target.max_cluster_blocks}});
  std::string why;
  for (const int64_t blocks : given_or_any(params[kBlocksPerSm], {2, 1})) {
    params[kBlocksPerSm] = blocks;
    why = why_not(problem, choice);
    if (why.empty()) break;
  }
  return why;
}

std::vector<Choice> swap_ab_recipes(const Problem& problem) {
  const int64_t tokens = problem.sizes[kTokens];
  std::vector<Choice> recipes;
  const auto add = [&](int64_t block_m, int64_t rows, int64_t blocks) {
    recipes.push_back(recipe(Kind::swap_ab, {block_m, rows}));
    recipes.back().params[kBlocksPerSm] = blocks;
  };
  if (tokens <= 2 || (tokens > 256 && !converts_weights(problem))) return {};
  for (const int64_t rows : {64, 128}) {
    for (const int64_t blocks : {1, 2}) add(std::min<int64_t>(round_up(tokens, kAtom.n), 128), rows, blocks);
    if (tokens > 128 && converts_weights(problem)) add(256, rows, 1);
  }
  if (tokens > 256) add(192, 128, 1);
  return recipes;
}

}  // namespace kjit::linear
