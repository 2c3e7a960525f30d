#include "ops/rows/row_variants.h"

#include <algorithm>
#include <bit>

#include "core/text.h"

namespace kjit {
namespace {

// Every variant keeps these in the same slots of its Choice.
enum RowParam : uint8_t { kTeam, kVectorsPerThread, kRowsPerBlock, kExperiment };

constexpr int64_t kMaxVectorsPerThread = 64;
constexpr Field kVectorsParam{
    .name = "vectors_per_thread", .slot = kVectorsPerThread, .max = kMaxVectorsPerThread};
constexpr Field kXp{.name = "x", .slot = kExperiment, .min = 0, .max = 64};
constexpr std::array kBlockParams{Field{.name = "threads", .slot = kTeam, .min = 32, .max = kMaxBlockThreads},
                                  kVectorsParam, kXp};
constexpr std::array kMultiRowParams{
    Field{.name = "threads_per_row", .slot = kTeam, .max = kMaxBlockThreads, .power_of_two = true},
    kVectorsParam, Field{.name = "rows_per_block", .slot = kRowsPerBlock, .max = kMaxBlockThreads}, kXp};

constexpr std::array kRowVariants{Variant{"multi_row", kMultiRowParams}, Variant{"persistent", kBlockParams},
                                  Variant{"looped", kBlockParams}};
constexpr const Variant* kMultiRow = kRowVariants.data();
constexpr const Variant* kPersistent = &kRowVariants[1];
constexpr const Variant* kLooped = &kRowVariants[2];

// What a rule that leaves them out gets. Two loads a thread hide most of the latency at few registers.
constexpr int64_t kDefaultVectorsPerThread = 2;
constexpr int64_t kDefaultBlockThreads = 256;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t power_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }
int64_t power_below(int64_t n) { return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(n))); }
int64_t given_or(int64_t given, int64_t otherwise) { return given == kUnset ? otherwise : given; }

// The registers left for data, where a block's threads share 65536 and none can address more than 255.
int64_t data_registers(int64_t threads) {
  constexpr int64_t kWorkingRegisters = 16;
  return std::min<int64_t>(65536 / threads, 208) - kWorkingRegisters;
}

void derive_multi_row(const RowLoad& load, int64_t wave, Choice& choice) {
  auto& params = choice.params;
  if (params[kTeam] == kUnset) {
    int64_t team =
        power_above(divide_up(load.vectors, given_or(params[kVectorsPerThread], kDefaultVectorsPerThread)));
    // A team inside one wave needs no barrier, which is worth a few more vectors a thread.
    if (params[kVectorsPerThread] == kUnset && team > wave) team /= 2;
    if (const int64_t rows = params[kRowsPerBlock]; rows != kUnset) {
      team = std::min(std::max(team, wave / (rows & -rows)), power_below(kMaxBlockThreads / rows));
    }
    params[kTeam] = std::min<int64_t>(team, kMaxBlockThreads);
  }
  params[kRowsPerBlock] =
      given_or(params[kRowsPerBlock], std::max<int64_t>(kDefaultBlockThreads / params[kTeam], 1));
}

void derive_block(const RowLoad& load, int64_t wave, Choice& choice) {
  const int64_t wanted =
      divide_up(load.vectors, given_or(choice.params[kVectorsPerThread], kDefaultVectorsPerThread));
  choice.params[kTeam] =
      given_or(choice.params[kTeam], std::min<int64_t>(divide_up(wanted, wave) * wave, kMaxBlockThreads));
}

}  // namespace

std::span<const Variant> row_variants() { return kRowVariants; }

RowTiling row_tiling(const Choice& choice) {
  return {choice.variant != kLooped, choice.params[kTeam],
          choice.variant == kMultiRow ? choice.params[kRowsPerBlock] : 1, choice.params[kVectorsPerThread],
          choice.params[kExperiment]};
}

std::string legalize_row_choice(const RowLoad& load, const Target& target, Choice& choice) {
  (choice.variant == kMultiRow ? derive_multi_row : derive_block)(load, target.wave_size, choice);
  choice.params[kExperiment] = given_or(choice.params[kExperiment], 0);
  const RowTiling tiling = row_tiling(choice);
  const int64_t threads = tiling.threads();
  if (threads % target.wave_size != 0 || threads > kMaxBlockThreads) {
    return format("a block of {} threads is not a multiple of {} up to {}", threads, target.wave_size,
                  kMaxBlockThreads);
  }

  int64_t& slots = choice.params[kVectorsPerThread];
  if (tiling.resident) {
    const int64_t needed = divide_up(load.vectors, tiling.team_size);
    if (const int64_t most = given_or(slots, kMaxVectorsPerThread); needed > most) {
      return format("{} threads would hold {} vectors each, more than {}", tiling.team_size, needed, most);
    }
    slots = needed;
  }
  slots = given_or(slots, kDefaultVectorsPerThread);
  if (slots * load.words_per_vector > data_registers(threads)) {
    return format("{} vectors a thread take {} registers, and a block of {} has {} to spare", slots,
                  slots * load.words_per_vector, threads, data_registers(threads));
  }
  return "";
}

std::vector<Choice> row_choices(const RowLoad& load, const Target& target) {
  std::vector<Choice> legal;
  const auto offer = [&](Choice choice) {
    for (const int x : {0, 1, 2, 4, 8}) {
      choice.params[kExperiment] = x;
      if (choice.variant == kLooped && (x & 11)) continue;
      if (legalize_row_choice(load, target, choice).empty() &&
          std::find(legal.begin(), legal.end(), choice) == legal.end()) {
        legal.push_back(choice);
      }
    }
  };
  for (const int64_t vectors : {1, 2, 3, 4, 6, 8}) {
    const int64_t team = power_above(divide_up(load.vectors, vectors));
    for (const int64_t threads : {128, 256, 512}) {
      if (team < threads) offer({kMultiRow, {team, kUnset, threads / team, kUnset}});
    }
    offer({kPersistent, {kUnset, vectors, kUnset, kUnset}});
  }
  for (const int64_t threads : {64, 256, 512, 1024}) {
    for (const int64_t vectors : {1, 2, 4}) {
      // Short of a whole tile it is only a slower persistent kernel, so one such choice is enough.
      const bool smallest = threads == 64 && vectors == 1;
      if (smallest || (threads > 64 && threads * vectors < load.vectors))
        offer({kLooped, {threads, vectors, kUnset, kUnset}});
    }
  }
  return legal;
}

Choice generic_row_choice() { return {kLooped, {kDefaultBlockThreads, kDefaultVectorsPerThread, kUnset, 0}}; }

}  // namespace kjit
