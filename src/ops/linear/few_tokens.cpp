// The choices of templates/linear/few_tokens.h. Registers limit them: they hold every load that is in flight.
#include "mma/shapes.h"
#include "ops/linear/plan.h"

namespace kjit::linear {
namespace {

constexpr int64_t kTileRows = kj::mma::kSm80Shape.m;
constexpr int64_t kMaxSimtTokens = 8;
constexpr int64_t kLaneElements = kStepK / 4;  // of one row or token, in one step
constexpr int64_t kMaxRegisters = 240;
// What the defaults aim at, so that two blocks share an SM.
constexpr int64_t kUsualBlocksPerSm = 2;
constexpr int64_t kUsualRegistersInFlight = 96;
constexpr int64_t kUsualSharedBytes = 96 << 10;
constexpr int64_t kNormSharedBytes = 2 << 10;  // beside the kernel's Storage

int64_t lanes_of(const Choice& choice) {
  return (choice.params[kMma] == kByMfma ? kj::mma::kMfmaShape : kj::mma::kSm80Shape).lanes;
}

// That one instruction multiplies.
int64_t tokens_at_once(const Choice& choice) { return std::array{1, 8, 16}.at(choice.params[kMma]); }
int64_t own_tokens(const Choice& choice) { return ceil_div(choice.params[kBlockM], tokens_at_once(choice)); }

int64_t stage_registers(const Problem& problem, const Choice& choice) {
  const auto& has = problem.compiled;
  const int64_t of_a_row =
      is_prepared(problem)
          ? kLaneElements / 8 + device::PreparedRow{has[kForm], has[kInFeatures]}.scale_words_in_step()
          : kLaneElements * dtype_size(has[kWeightDtype]) / 4 +
                (has[kWeightScaling] == device::kBlockScales ? 1 : 0);
  const int64_t of_a_token =
      (choice.params[kStagesX] != 0
           ? 0
           : kLaneElements * element_size(problem) / 4 / (is_diagonal(choice) ? device::kQuadPieces : 1)) +
      (has[kXScaling] == device::kGroupScales ? 2 : 0);
  return 4 * choice.params[kBlockN] / lanes_of(choice) * of_a_row + own_tokens(choice) * of_a_token;
}

int64_t registers_of(const Problem& problem, const Choice& choice) {
  const int64_t sums =
      choice.params[kBlockN] / kTileRows * own_tokens(choice) * (choice.params[kMma] != 0 ? 4 : 2);
  return choice.params[kStages] * stage_registers(problem, choice) +
         (converts_weights(problem) ? 2 : 1) * sums + (is_diagonal(choice) ? 24 : 40);
}

// A wider block reads x fewer times, which counts once x is about as large as the block's weights.
int64_t usual_block_n(const Problem& problem, const Choice& choice) {
  constexpr int64_t kBlocksToFill = 128;
  const int64_t weight_bits = is_prepared(problem) ? 4 : 8 * dtype_size(problem.compiled[kWeightDtype]);
  constexpr int64_t kNormsTensors = 3;  // each block reads them all, and normalizes for itself
  const int64_t x_bits =
      choice.params[kBlockM] * 8 * element_size(problem) * (has_norm(problem) ? kNormsTensors : 1);
  // Without MMAs a lane holds its converted weights as f32, and those of a second tile would spill.
  if (choice.params[kMma] == 0 && converts_weights(problem)) return kTileRows;
  int64_t rows = kTileRows;
  while (rows * weight_bits < std::min<int64_t>(2 * x_bits, 512) && rows < 64 &&
         weight_rows_of(problem) >= 2 * rows * kBlocksToFill)
    rows *= 2;
  return rows;
}

}  // namespace

Block few_tokens_block(const Problem& problem, const Choice& choice) {
  const auto& params = choice.params;
  const int64_t sums = params[kWarps] * params[kBlockM] * (4 * params[kBlockN] + 16);
  const int64_t x_row = round_up((steps_of(problem) * kStepK + 24) * element_size(problem) + 16, 16);
  return {params[kWarps] * lanes_of(choice), params[kStages],
          sums + (params[kStagesX] != 0 ? params[kBlockM] * x_row : 16)};
}

std::string legalize_few_tokens(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  const bool may_use_mma = target.has_tensor_cores() && problem.compiled[kDtype] != KJ_F32;
  params[kMma] = given_or(params[kMma], may_use_mma ? 1 : 0);
  if (params[kMma] == kByMmaSync && !may_use_mma)
    return "mma is for 16-bit and fp8 operands, on a target with mma.sync";
  if (params[kMma] == kByMfma && (!target.has_mfma() || problem.compiled[kDtype] == KJ_F32))
    return "mma=2 is for 16-bit and fp8 operands, on a target with MFMA";
  params[kBlockM] = given_or(params[kBlockM], tokens_at_once(choice));
  if (params[kMma] == 0 && params[kBlockM] > kMaxSimtTokens)
    return format("without mma, block_m is at most {}", kMaxSimtTokens);
  params[kBlockN] = given_or(params[kBlockN], usual_block_n(problem, choice));
  params[kWarps] = given_or(params[kWarps], 8);
  while (params[kWarps] > 2 && params[kWarps] >= 2 * steps_of(problem)) params[kWarps] /= 2;

  const int64_t shared_bytes = target.shared_bytes() - kNormSharedBytes;
  if (params[kStagesX] == kUnset) {
    params[kStagesX] = 1;
    // Each block normalizes for itself, which in more than one wave of them costs more than a kernel before.
    constexpr int64_t kBlocksInWave = 512;
    // With fp8 weights, a whole decode step is 7% slower for it at any size.
    const bool gains = (has_norm(problem) && weight_rows_of(problem) <= kBlocksInWave * params[kBlockN] &&
                        !kE4m3.has(problem.compiled[kWeightDtype])) ||
                       (params[kMma] == 0 && params[kBlockM] > 1);
    if (!gains || few_tokens_block(problem, choice).shared_bytes > std::min(kUsualSharedBytes, shared_bytes))
      params[kStagesX] = 0;
  }
  // An MMA has room for these anyway, so one kernel serves them all.
  if (params[kMma] != 0 && params[kStagesX] == 0)
    params[kBlockM] = is_diagonal(choice) ? 2 : std::max(params[kBlockM], tokens_at_once(choice));
  if (const int64_t bytes = few_tokens_block(problem, choice).shared_bytes; bytes > shared_bytes)
    return format("it takes {} bytes of shared memory, above {}", bytes, shared_bytes);

  const bool works_on_x = params[kStagesX] != 0 || kE4m3.has(problem.compiled[kDtype]);
  const int64_t usual_stages = std::clamp<int64_t>(
      (kUsualRegistersInFlight - (works_on_x ? 32 : 0)) / stage_registers(problem, choice), 1, 4);
  params[kStages] =
      std::min(given_or(params[kStages], usual_stages), ceil_div(steps_of(problem), params[kWarps]));
  // A CU has twice an SM's registers, for waves of twice the lanes.
  const int64_t per_thread = kRegistersPerSm / (params[kWarps] * kj::mma::kSm80Shape.lanes);
  const int64_t most = std::min(kMaxRegisters, per_thread);
  if (const int64_t registers = registers_of(problem, choice); registers > most)
    return format("it takes about {} registers, above {}", registers, most);
  const int64_t fitting = per_thread / round_up(registers_of(problem, choice), 8);
  params[kBlocksPerSm] = std::clamp<int64_t>(fitting, 1, given_or(params[kBlocksPerSm], kUsualBlocksPerSm));
  return "";
}

std::vector<Choice> few_tokens_recipes(const Problem& problem, const Target& target) {
  const bool is_small = weight_rows_of(problem) * problem.compiled[kInFeatures] <= 12 << 20;
  if (problem.sizes[kTokens] > (is_small ? 128 : 32)) return {};
  const auto tokens = std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(problem.sizes[kTokens])), 32);
  std::vector<Choice> recipes;
  const auto add = [&](int64_t block_m, int64_t rows, int64_t warps, int64_t stages,
                       int64_t blocks = kUnset) {
    recipes.push_back(recipe(Kind::few_tokens, {block_m, rows, warps, stages}));
    recipes.back().params[kBlocksPerSm] = blocks;
  };
  if (!target.has_tensor_cores() || problem.compiled[kDtype] == KJ_F32) {
    for (const int64_t warps : {4, 8, 16}) add(std::min(tokens, kMaxSimtTokens / 2), kUnset, warps, kUnset);
    for (const auto& [rows, warps] : {std::pair(16, 4), {16, 8}, {32, 4}, {32, 8}}) {
      add(tokens, rows, warps, kUnset);
      recipes.back().params[kMma] = kByMfma;
    }
  } else if (tokens <= 2) {
    // Under PDL, blocks pile up on the first SMs that have room. So none of these leaves room for more than
    // it needs.
    add(tokens, 16, 8, 2);
    add(tokens, 16, 16, 1);
    if (is_prepared(problem) || kE4m3.has(problem.compiled[kDtype])) add(tokens, 16, 8, 2, 4);
    if (is_prepared(problem)) add(tokens, 16, 8, 2, 3);
    if (is_prepared(problem)) add(tokens, 16, 16, 2);
  } else {
    add(tokens, 16, 8, 1);
    add(tokens, 32, 8, 1);
    if (tokens <= 16 && dtype_size(problem.compiled[kWeightDtype]) == 1) add(tokens, 16, 8, 2);
    if (tokens <= 16 && dtype_size(problem.compiled[kWeightDtype]) == 1) add(tokens, 32, 4, 2);
    if (tokens <= 16) add(tokens, 16, 4, 2);
    if (tokens <= 16 && dtype_size(problem.compiled[kWeightDtype]) > 1) add(tokens, 16, 4, 1);
    if (tokens == 32) add(16, 32, 8, 1);
  }
  return recipes;
}

}  // namespace kjit::linear
