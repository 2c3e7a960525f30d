// The variants of the row skeleton in templates/rows/, for every op that is built on it.
#pragma once

#include "dispatch/op.h"

namespace kjit {

// What decides which choices can serve a row.
struct RowLoad {
  int64_t vectors;           // in a row
  int64_t words_per_vector;  // the registers that one vector takes, with its weights
};

// A choice in the skeleton's own terms.
struct RowTiling {
  bool resident;  // the row stays in registers
  int64_t team_size;
  int64_t rows_per_block;
  int64_t slots;
  int64_t x;

  [[nodiscard]] uint32_t threads() const { return static_cast<uint32_t>(team_size * rows_per_block); }
};

std::span<const Variant> row_variants();
std::string legalize_row_choice(const RowLoad& load, const Target& target, Choice& choice);
std::vector<Choice> row_choices(const RowLoad& load, const Target& target);
// The looped choice that the generic kernel is built with. It is legal everywhere.
Choice generic_row_choice();

// Of a complete choice.
RowTiling row_tiling(const Choice& choice);

}  // namespace kjit
