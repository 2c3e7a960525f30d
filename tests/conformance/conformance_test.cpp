// Every op in the registry against its fp64 reference, on the device that --device names.
#include "support/random_cases.h"
#include "support/support.h"

namespace kjit::test {
namespace {

template <class MakeCases>
void check_every_op(MakeCases make_cases, uint64_t seed) {
  const Target& target = device().target();
  std::vector<Case> cases;
  for (const Op* op : all_ops()) {
    for (const Case& one : make_cases(*op, target, ++seed + target.wave_size)) cases.push_back(one);
  }
  compile_all(cases, target);
  for (const Case& one : cases) check_case(one);
}

TEST_CASE("every op, variant and dtype conforms" * doctest::test_suite("variants")) {
  check_every_op(variant_cases, 100);
}

// A third of the above, for the builds in which a kernel takes a second to compile.
TEST_CASE("every op and variant conforms in one dtype" * doctest::test_suite("sample")) {
  const std::vector<Case> cases = one_case_for_each_variant(device().target(), device().target().wave_size);
  compile_all(cases, device().target());
  for (const Case& one : cases) check_case(one);
}

TEST_CASE("every two options conform together" * doctest::test_suite("options")) {
  check_every_op(pairwise_cases, 200);
}

TEST_CASE("more seeds conform" * doctest::test_suite("seeds")) {
  for (uint64_t seed = 1000; seed < 1500; seed += 100) check_every_op(variant_cases, seed);
}

}  // namespace
}  // namespace kjit::test
