// Every op in the registry against its fp64 reference, on the device that --device names.
#include <algorithm>
#include <random>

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
  check_cases(cases);
}

TEST_CASE("every op, variant and dtype conforms" * doctest::test_suite("variants")) {
  check_every_op(variant_cases, 100);
}

// A third of the above, for the builds in which a kernel takes a second to compile.
TEST_CASE("every op and variant conforms in one dtype" * doctest::test_suite("sample")) {
  check_cases(one_case_for_each_variant(device().target(), device().target().wave_size));
}

TEST_CASE("every two options conform together" * doctest::test_suite("options")) {
  check_every_op(pairwise_cases, 200);
}

// Extents are the fields that a tensor's shape decides. Alignment is what a query with null pointers cannot
// see.
TEST_CASE("a workspace query covers smaller calls, however aligned" * doctest::test_suite("cases")) {
  const Words extents{"cols",         "channels",     "in_channels", "out_channels", "kernel_height",
                      "kernel_width", "width",        "value_width", "heads",        "kv_heads",
                      "in_features",  "out_features", "hidden",      "inner"};
  const Target& target = device().target();
  std::mt19937_64 random(1);
  const auto up_to = [&](const Field& field, int64_t most) {
    const int64_t steps = std::max<int64_t>(most / field.step >> random() % 12, 1);
    return std::max(field.min, field.step * (1 + static_cast<int64_t>(random() % steps)));
  };
  for (const Op* op : all_ops()) {
    int compared = 0;
    for (const Case& one : variant_cases(*op, target, 7)) {
      for (int attempt = 0; attempt < 300; ++attempt) {
        Problem asked = one.problem;
        Problem called = one.problem;
        for (const Field& field : op->fields()) {
          if (field.name == "aligned") field.set(asked, 1);
          if (field.name == "aligned") field.set(called, attempt % 2);
          if (field.stage != Field::Stage::size && std::ranges::find(extents, field.name) == extents.end())
            continue;
          if (random() % 4 != 0) field.set(asked, up_to(field, std::min<int64_t>(field.max, 1 << 16)));
          field.set(called, random() % 2 == 0 ? field.get(asked) : up_to(field, field.get(asked)));
        }
        if (error_of([&] { op->complete(asked), op->complete(called); }) != "no error") continue;
        ++compared;
        if (op->workspace_bound(asked, target) < op->workspace_size(called, target))
          FAIL(describe(asked), " does not cover ", describe(called));
      }
    }
    CHECK_MESSAGE(compared >= 20, op->name());
  }
}

TEST_CASE("more seeds conform" * doctest::test_suite("seeds")) {
  for (uint64_t seed = 1000; seed < 1500; seed += 100) check_every_op(variant_cases, seed);
}

}  // namespace
}  // namespace kjit::test
