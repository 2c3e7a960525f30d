// How threads share out a row: the parameters of the variants, what is derived, and what is legal.
#pragma once

#include "ops/rows/row_problem.h"

namespace kjit::rows {

// What a kernel knows of its rows when it is compiled, and what that asks of a choice.
struct Shape {
  int64_t min_cols;
  int64_t max_cols;
  int64_t vector;  // elements in an access
  int64_t align;   // elements
  bool peeled;
  int64_t smallest_team = 1;  // a team is a multiple of this
  // The registers that a thread needs for each vector: across the reduction, and for the epilogue alone.
  int64_t input_words = 0;
  int64_t weight_words = 0;
  bool reads_all_first = false;  // no load may come after a store
  bool one_kernel = false;       // its result cannot come from `split`

  [[nodiscard]] int64_t vectors() const { return max_cols / vector - (peeled ? 2 : 0); }
  [[nodiscard]] int64_t words(kj_dtype dtype) const { return (vector * dtype_size(dtype) + 3) / 4; }
};

// With vectors of 16 bytes if the rows are aligned or long enough to peel, and otherwise narrower ones.
Shape widest_shape(const Problem& problem, int64_t min_cols, int64_t max_cols);
// With vectors of this many elements whatever the alignment, so that the sums have one order everywhere.
Shape fixed_shape(const Problem& problem, int64_t min_cols, int64_t max_cols, int64_t vector);
// For a width that is compiled in, where each `group` of columns shares a dynamic scale, if that is not 0.
Shape grouped_shape(const Problem& problem, int64_t group);

// Every variant keeps a parameter in the same slot of its Choice.
enum Param : uint8_t { kTeam, kVectorsPerThread, kRowsPerBlock, kBlockThreads, kBlocks, kLateWeights };

inline constexpr int64_t kMaxVectorsPerThread = 64;
inline constexpr Field kThreadsParam{.name = "threads", .slot = kTeam, .min = 32, .max = kMaxBlockThreads};
inline constexpr Field kVectorsParam{
    .name = "vectors_per_thread", .slot = kVectorsPerThread, .max = kMaxVectorsPerThread};
inline constexpr Field kThreadsPerRowParam{
    .name = "threads_per_row", .slot = kTeam, .max = kMaxBlockThreads, .power_of_two = true};
inline constexpr Field kRowsPerBlockParam{
    .name = "rows_per_block", .slot = kRowsPerBlock, .max = kMaxBlockThreads};
inline constexpr Field kBlockThreadsParam{
    .name = "threads", .slot = kBlockThreads, .min = 32, .max = kMaxBlockThreads};

// In the order of every op's variants.
enum class Kind : uint8_t { multi_row, persistent, looped, cluster, split };

// A complete choice in the skeleton's own terms.
struct Tiling {
  Kind kind;
  int64_t team_size;  // within one block
  int64_t rows_per_block;
  int64_t slots;

  [[nodiscard]] uint32_t threads() const { return static_cast<uint32_t>(team_size * rows_per_block); }
};

inline Tiling tiling_of(Kind kind, const Choice& choice) {
  return {kind, choice.params[kTeam], kind == Kind::multi_row ? choice.params[kRowsPerBlock] : 1,
          choice.params[kVectorsPerThread]};
}

Choice choice_with(const Variant& variant, std::initializer_list<std::pair<Param, int64_t>> params);

// Derives threads, rows and vectors for a row that `blocks` share. Returns why that cannot be, or "".
std::string legalize_tiling(const Shape& shape, const Target& target, Kind kind, int64_t blocks,
                            Choice& choice);

// The part of a template's Config that describes rows and threads.
std::vector<KernelSpec::Constant> tiling_config(const Problem& problem, const Shape& shape,
                                                const Tiling& tiling);

}  // namespace kjit::rows
