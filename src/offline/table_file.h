// The table that a tuning run writes, or adds to.
#pragma once

#include "heuristics/table.h"

namespace kjit {

// Refuses a file that is there and is not a table for this target.
void require_mergeable(const std::string& path, const Target& target, OpList ops);

struct TableUpdate {
  std::vector<Json> rules;
  std::string gpu;  // for a new table's "target"; empty for the whole arch
  const Json& measured;
};

// Atomically. The new rules go first, and replace old ones with the same op and conditions. Comments cannot
// be carried over, so a table that has any is first copied. Returns that copy's path, or "".
std::string merge_into_table(const std::string& path, const Target& target, OpList ops,
                             const TableUpdate& update);

}  // namespace kjit
