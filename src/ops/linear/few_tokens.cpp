// The choices of templates/linear/few_tokens.h. Registers limit them: they hold every load that is in flight.
#include "mma/shapes.h"
#include "ops/linear/plan.h"

namespace kjit::linear {
namespace {

constexpr int64_t kLanes = kj::mma::kSm80Shape.lanes;
constexpr int64_t kTileRows = kj::mma::kSm80Shape.m;
constexpr int64_t kMmaTokens = 8;
constexpr int64_t kMaxSimtTokens = 8;
constexpr int64_t kLaneElements = kStepK / 4;  // of one row or token, in one step
constexpr int64_t kRegistersPerSm = 1 << 16;
constexpr int64_t kOtherRegisters = 40;
constexpr int64_t kMaxRegisters = 240;
// What the defaults aim at, so that two blocks share an SM.
constexpr int64_t kUsualRegistersInFlight = 96;
constexpr int64_t kUsualSharedBytes = 96 << 10;
constexpr int64_t kNormSharedBytes = 2 << 10;  // beside the kernel's Storage

int64_t own_tokens(const Choice& choice) {
  return choice.params[kMma] != 0 ? ceil_div(choice.params[kBlockM], kMmaTokens) : choice.params[kBlockM];
}

int64_t stage_registers(const Problem& problem, const Choice& choice) {
  const auto& has = problem.compiled;
  const int64_t of_a_row =
      is_prepared(problem)
          ? kLaneElements / 8 + device::PreparedRow{has[kForm], has[kInFeatures]}.scale_words_in_step()
          : kLaneElements * dtype_size(has[kWeightDtype]) / 4 +
                (has[kWeightScaling] == device::kBlockScales ? 1 : 0);
  const int64_t of_a_token = (choice.params[kStagesX] != 0 ? 0 : kLaneElements * element_size(problem) / 4) +
                             (has[kXScaling] == device::kGroupScales ? 2 : 0);
  return 2 * choice.params[kBlockN] / kTileRows * of_a_row + own_tokens(choice) * of_a_token;
}

int64_t registers_of(const Problem& problem, const Choice& choice) {
  const int64_t sums =
      choice.params[kBlockN] / kTileRows * own_tokens(choice) * (choice.params[kMma] != 0 ? 4 : 2);
  return choice.params[kStages] * stage_registers(problem, choice) +
         (converts_weights(problem) ? 2 : 1) * sums + kOtherRegisters;
}

// A wider block reads x fewer times, which counts once x is about as large as the block's weights.
int64_t usual_block_n(const Problem& problem, const Choice& choice) {
  constexpr int64_t kBlocksToFill = 128;
  const int64_t weight_bits = is_prepared(problem) ? 4 : 8 * dtype_size(problem.compiled[kWeightDtype]);
  constexpr int64_t kNormsTensors = 3;  // each block reads them all, and normalizes for itself
  const int64_t x_bits =
      choice.params[kBlockM] * 8 * element_size(problem) * (has_norm(problem) ? kNormsTensors : 1);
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
  return {params[kWarps] * kLanes, params[kStages],
          sums + (params[kStagesX] != 0 ? params[kBlockM] * x_row : 16)};
}

std::string legalize_few_tokens(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  const bool may_use_mma = target.has_tensor_cores() && problem.compiled[kDtype] != KJ_F32;
  params[kMma] = given_or(params[kMma], may_use_mma ? 1 : 0);
  if (params[kMma] != 0 && !may_use_mma)
    return "mma is for 16-bit and fp8 operands, on a target with mma.sync";
  params[kBlockM] = given_or(params[kBlockM], params[kMma] != 0 ? kMmaTokens : 1);
  if (params[kMma] == 0 && params[kBlockM] > kMaxSimtTokens)
    return format("without mma, block_m is at most {}", kMaxSimtTokens);
  params[kBlockN] = given_or(params[kBlockN], usual_block_n(problem, choice));
  params[kWarps] = given_or(params[kWarps], 8);
  while (params[kWarps] > 2 && params[kWarps] >= 2 * steps_of(problem)) params[kWarps] /= 2;

  const int64_t shared_bytes = target.shared_bytes() - kNormSharedBytes;
  if (params[kStagesX] == kUnset) {
    params[kStagesX] = 1;
    const bool gains = has_norm(problem) || (params[kMma] == 0 && params[kBlockM] > 1);
    if (!gains || few_tokens_block(problem, choice).shared_bytes > std::min(kUsualSharedBytes, shared_bytes))
      params[kStagesX] = 0;
  }
  // An MMA has room for these anyway, so one kernel serves them all.
  if (params[kMma] != 0 && params[kStagesX] == 0) params[kBlockM] = std::max(params[kBlockM], kMmaTokens);
  if (const int64_t bytes = few_tokens_block(problem, choice).shared_bytes; bytes > shared_bytes)
    return format("it takes {} bytes of shared memory, above {}", bytes, shared_bytes);

  const bool works_on_x = params[kStagesX] != 0 || kE4m3.has(problem.compiled[kDtype]);
  const int64_t usual_stages = std::clamp<int64_t>(
      (kUsualRegistersInFlight - (works_on_x ? 32 : 0)) / stage_registers(problem, choice), 1, 4);
  params[kStages] =
      std::min(given_or(params[kStages], usual_stages), ceil_div(steps_of(problem), params[kWarps]));
  const int64_t most = std::min(kMaxRegisters, kRegistersPerSm / (params[kWarps] * kLanes));
  if (const int64_t registers = registers_of(problem, choice); registers > most)
    return format("it takes about {} registers, above {}", registers, most);
  return "";
}

std::vector<Choice> few_tokens_recipes(const Problem& problem) {
  constexpr int64_t kMostTokens = 64;
  if (problem.sizes[kTokens] > kMostTokens) return {};
  const auto tokens = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(problem.sizes[kTokens])));
  std::vector<Choice> recipes{recipe(Kind::few_tokens, {std::min(tokens, kMaxSimtTokens / 2)})};
  for (const int64_t rows : {16, 32, 64}) {
    for (const int64_t warps : {4, 8, 16}) {
      for (const int64_t stages : {1, 2, 4})
        recipes.push_back(recipe(Kind::few_tokens, {tokens, rows, warps, stages}));
      recipes.push_back(recipe(Kind::few_tokens, {tokens, rows, warps, kUnset, has_norm(problem) ? 0 : 1}));
    }
  }
  return recipes;
}

}  // namespace kjit::linear
