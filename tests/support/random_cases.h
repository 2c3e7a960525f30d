// Seeded calls for any op, made from nothing but what the Op interface publishes.
#pragma once

#include "harness/harness.h"

namespace kjit::test {

struct Case {
  Problem problem;  // of the example's call
  Example example;
  Solution solution;  // for that problem, or the generic one

  [[nodiscard]] std::string name() const;
};

// Whether no kernel unrolls over more vectors than this.
bool is_quick_to_compile(const Solution& solution, int64_t most_slots = 8);

// One for each variant that the target has, and for the generic kernel, in each dtype. The rest is random.
std::vector<Case> variant_cases(const Op& op, const Target& target, uint64_t seed);

// Of every op, in whichever dtype the seed gives.
std::vector<Case> one_case_for_each_variant(const Target& target, uint64_t seed);

// Enough that each two values of two options, the variant among them, meet in some case if they can.
std::vector<Case> pairwise_cases(const Op& op, const Target& target, uint64_t seed);

// Compiles on every core, and fails the test for each kernel that does not compile.
void compile_all(const std::vector<Case>& cases, const Target& target);

// Launches it on test::device() and holds it against the fp64 reference, and against a second run.
void check_case(const Case& one);
// Each, once all are compiled.
void check_cases(const std::vector<Case>& cases);

}  // namespace kjit::test
