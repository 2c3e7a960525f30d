#include "ops/rows/row_tiling.h"

#include <algorithm>
#include <bit>

#include "core/text.h"

namespace kjit::rows {
namespace {

// What a rule that leaves them out gets. Two loads a thread hide most of the latency at few registers.
constexpr int64_t kDefaultVectorsPerThread = 2;
constexpr int64_t kDefaultBlockThreads = 256;
// A peeled row's edges take a thread for each element, and so need a row of this many vectors to pay.
constexpr int64_t kEdgeThreads = 32;

int64_t power_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }
int64_t power_below(int64_t n) { return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(n))); }

// The registers left for data, where a block's threads share 65536 and none can address more than 255.
int64_t data_registers(int64_t threads) {
  constexpr int64_t kWorkingRegisters = 24;
  return std::min<int64_t>(65536 / ((threads + 127) / 128 * 128) / 8 * 8, 216) - kWorkingRegisters;
}

void derive_multi_row(const Shape& shape, int64_t wave, Choice& choice) {
  auto& params = choice.params;
  if (params[kTeam] == kUnset) {
    int64_t team =
        power_above(ceil_div(shape.vectors(), given_or(params[kVectorsPerThread], kDefaultVectorsPerThread)));
    // A team inside one wave needs no barrier, which is worth a few more vectors a thread.
    if (params[kVectorsPerThread] == kUnset && team > wave) team /= 2;
    if (const int64_t rows = params[kRowsPerBlock]; rows != kUnset) {
      team = std::min(std::max(team, wave / (rows & -rows)), power_below(kMaxBlockThreads / rows));
    }
    params[kTeam] = std::clamp<int64_t>(team, shape.smallest_team, kMaxBlockThreads);
  }
  const int64_t threads = given_or(params[kBlockThreads], kDefaultBlockThreads);
  params[kRowsPerBlock] = given_or(params[kRowsPerBlock], std::max<int64_t>(threads / params[kTeam], 1));
  params[kBlockThreads] = params[kTeam] * params[kRowsPerBlock];
}

void derive_block(int64_t vectors, int64_t wave, Choice& choice) {
  const int64_t wanted =
      ceil_div(vectors, given_or(choice.params[kVectorsPerThread], kDefaultVectorsPerThread));
  choice.params[kTeam] =
      given_or(choice.params[kTeam], std::min<int64_t>(ceil_div(wanted, wave) * wave, kMaxBlockThreads));
}

}  // namespace

Shape fixed_shape(const Problem& problem, int64_t min_cols, int64_t max_cols, int64_t vector) {
  return {min_cols, max_cols, vector, problem.compiled[kAlign] / dtype_size(problem.compiled[kDtype]), false};
}

Shape widest_shape(const Problem& problem, int64_t min_cols, int64_t max_cols) {
  const int64_t element = dtype_size(problem.compiled[kDtype]);
  const int64_t widest = kWidestAccess / element;
  const bool any_width = max_cols == kMaxCols && min_cols == 1;
  if (problem.compiled[kAlign] < kWidestAccess && (any_width || min_cols >= kEdgeThreads * widest)) {
    return {min_cols, max_cols, widest, 1, true, kEdgeThreads};
  }
  return fixed_shape(problem, min_cols, max_cols, problem.compiled[kAlign] / element);
}

Shape grouped_shape(const Problem& problem, int64_t group) {
  const int64_t cols = problem.compiled[kCols];
  const int64_t min_cols = std::max<int64_t>(cols, 1);
  const int64_t max_cols = cols == 0 ? kMaxCols : cols;
  if (group == 0 && !problem.op->is_batch_invariant(problem))
    return widest_shape(problem, min_cols, max_cols);

  // A group must lie in whole vectors, which peeling would cut.
  const int64_t vector = alignment_of(max_cols * element_size(problem)) / element_size(problem);
  Shape row = fixed_shape(problem, min_cols, max_cols, vector);
  if (group != 0) row.smallest_team = group / row.vector;
  return row;
}

Choice choice_with(const Variant& variant, std::initializer_list<std::pair<Param, int64_t>> params) {
  Choice choice{&variant};
  for (const auto& [slot, value] : params) choice.params[slot] = value;
  return choice;
}

std::string legalize_tiling(const Shape& shape, const Target& target, Kind kind, int64_t blocks,
                            Choice& choice) {
  const int64_t vectors = ceil_div(shape.vectors(), blocks);
  if (kind == Kind::multi_row) {
    derive_multi_row(shape, target.wave_size, choice);
  } else {
    derive_block(vectors, target.wave_size, choice);
  }
  const int64_t team = choice.params[kTeam];
  const int64_t threads = tiling_of(kind, choice).threads();
  if (threads % target.wave_size != 0 || threads > kMaxBlockThreads) {
    return format("a block of {} threads is not a multiple of {} up to {}", threads, target.wave_size,
                  kMaxBlockThreads);
  }
  if (team % shape.smallest_team != 0) {
    return format("these rows need a multiple of {} threads, not {}", shape.smallest_team, team);
  }

  int64_t& slots = choice.params[kVectorsPerThread];
  if (kind != Kind::looped && kind != Kind::split) {
    const int64_t needed = ceil_div(vectors, team);
    if (const int64_t most = given_or(slots, kMaxVectorsPerThread); needed > most) {
      return format("{} threads would hold {} vectors each, more than {}", team * blocks, needed, most);
    }
    slots = needed;
  }
  slots = given_or(slots, kDefaultVectorsPerThread);
  const int64_t weight_slots = choice.params[kLateWeights] == 1 ? std::min<int64_t>(slots, 2) : slots;
  const int64_t registers = slots * shape.input_words + weight_slots * shape.weight_words;
  // One vector a thread always serves, if need be with spills, so that some choice is legal for every
  // problem.
  if (registers > data_registers(threads) && (kind != Kind::looped || slots > 1)) {
    return format("{} vectors a thread take {} registers, and a block of {} has {} to spare", slots,
                  registers, threads, data_registers(threads));
  }
  return "";
}

std::vector<KernelSpec::Constant> tiling_config(const Problem& problem, const Shape& shape,
                                                const Tiling& tiling) {
  return {{"kMinCols", shape.min_cols},
          {"kMaxCols", shape.max_cols},
          {"kOuterDims", int64_t{problem.compiled[kOuterDims]}},
          {"kVector", shape.vector},
          {"kAlign", shape.align},
          {"kPeeled", shape.peeled},
          {"kTeamSize", tiling.team_size},
          {"kRowsPerBlock", tiling.rows_per_block},
          {"kSlots", tiling.slots}};
}

}  // namespace kjit::rows
