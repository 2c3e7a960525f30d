// What to warm, preload or measure. docs/workloads.md gives the format.
#pragma once

#include "core/json.h"
#include "dispatch/op.h"

namespace kjit {

// Far above a fleet's needs: a model has a handful.
inline constexpr size_t kMaxProblems = 100'000;

using Workload = std::vector<ProblemRange>;

Workload read_workload(const JsonNode& root, OpList ops);
Workload read_workloads(const std::vector<std::string>& paths, OpList ops);

// One range for each set of compiled fields, in the order first seen, wide enough for all that had them.
Workload merge_ranges(const Workload& workload);

// As it stands in "problems", with every field stated.
Json problem_json(const ProblemRange& range);
std::string workload_text(const Workload& workload);

}  // namespace kjit
