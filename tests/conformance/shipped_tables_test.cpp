// What the shipped tables pick for AMD GPUs, run on the host at the arch's wave size.
#include <set>

#include "support/random_cases.h"
#include "support/support.h"

namespace kjit::test {
namespace {

// One case for each rule that the arch can reach, its own and the default's. The rule is picked by the
// real row count, and the kernel then runs on a few rows.
std::vector<Case> cases_for(const Target& target) {
  std::vector<Case> cases;
  std::set<const Rule*> reached;
  for (const Op* op : {&rms_norm_op(), &layer_norm_op(), &softmax_op(), &rms_norm_backward_op(),
                       &layer_norm_backward_op()}) {
    for (const int cols : {96, 200, 512, 1536, 4096, 32768, 70000}) {
      for (const int rows : {1, 4096, 16384}) {
        const auto with_rows = [&](int count) {
          return problem(
              format(R"("op": "{}", "dtype": "bf16", "cols": {}, "rows": {})", op->name(), cols, count));
        };
        const Route route = runtime().tuning().explain(with_rows(rows), target).route;
        const Problem few = with_rows(cols > 4096 ? 2 : 37);
        if (reached.insert(route.rule).second) {
          cases.push_back({few, example_of(few), {few, route.choice}});
        }
      }
    }
  }
  for (const Table* table : runtime().tuning().tables_for(target)) {
    for (const Rule& rule : table->rules) {
      CHECK_MESSAGE((table->archs.empty() || reached.contains(&rule)), rule.origin);
    }
  }
  return cases;
}

TEST_CASE("every choice of the AMD tables conforms at its wave size" * doctest::test_suite("amd_tables")) {
  int archs = 0;
  for (const Table& table : runtime().tuning().tables()) {
    if (table.archs.empty() || !table.archs[0].starts_with("gfx")) continue;
    const Target target = parse_target(table.archs[0]);
    if (target.wave_size != device().target().wave_size) continue;
    const std::vector<Case> cases = cases_for(target);
    compile_all(cases, device().target());
    for (const Case& one : cases) check_case(one);
    ++archs;
  }
  CHECK(archs > 0);
}

}  // namespace
}  // namespace kjit::test
