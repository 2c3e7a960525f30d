// What the shipped tables pick for GPUs that no test runs on, run on the host at the arch's wave size.
#include <set>

#include "support/random_cases.h"
#include "support/support.h"

namespace kjit::test {
namespace {

// The rule is picked for the first, and its kernels then run on the second.
struct Probe {
  Problem real;
  Problem small;
};

void add_probe(std::vector<Probe>& probes, std::string_view shared, std::string_view real,
               std::string_view small) {
  probes.push_back({problem(format("{}, {}", shared, real)), problem(format("{}, {}", shared, small))});
}

std::vector<Probe> row_probes() {
  std::vector<Probe> probes;
  for (const char* op : {"rms_norm", "layer_norm", "softmax", "rms_norm_backward", "layer_norm_backward"}) {
    for (const int cols : {96, 200, 512, 1536, 4096, 32768, 70000}) {
      for (const int rows : {1, 4096, 16384}) {
        add_probe(probes, format(R"("op": "{}", "dtype": "bf16", "cols": {})", op, cols),
                  format(R"("rows": {})", rows), format(R"("rows": {})", cols > 4096 ? 2 : 37));
      }
    }
  }
  return probes;
}

std::vector<Probe> matrix_probes() {
  std::vector<Probe> probes;
  for (const int count : {1, 3, 8, 16, 20, 32, 64, 4096}) {
    for (const int head_dim : {64, 128, 256}) {
      add_probe(probes,
                format(R"("op": "attention", "dtype": "bf16", "head_dim": {}, "heads": 8, "kv_heads": 1)",
                       head_dim),
                format(R"("seqlen_q": {}, "seqlen_k": 4096)", count), R"("seqlen_q": 3, "seqlen_k": 70)");
    }
    const std::string tokens = format(R"("tokens": {})", count);
    for (const char* dtype : {"bf16", "f32"}) {
      add_probe(probes,
                format(R"("op": "linear", "dtype": "{}", "in_features": 136, "out_features": 72)", dtype),
                tokens, R"("tokens": 19)");
    }
    add_probe(probes,
              R"("op": "experts", "dtype": "f16", "hidden": 32, "inner": 48, "top_k": 2, "held_experts": 3)",
              tokens, R"("tokens": 9)");
  }
  add_probe(probes, R"("op": "linear", "dtype": "bf16", "in_features": 200, "out_features": 264)",
            R"("tokens": 65536)", R"("tokens": 19)");
  add_probe(probes, R"("op": "attention", "dtype": "bf16", "head_dim": 64, "heads": 2)",
            R"("seqlen_q": 4096, "seqlen_k": 77)", R"("seqlen_q": 3, "seqlen_k": 70)");
  for (const char* op : {R"("conv2d")", R"("conv3d", "depth": 2)"}) {
    for (const int groups : {1, 8}) {
      add_probe(
          probes,
          format(R"("op": {}, "dtype": "f16", "layout": "nhwc", "in_channels": 8, "groups": {})", op, groups),
          R"("height": 64, "width": 64)", R"("height": 5, "width": 6)");
    }
  }
  return probes;
}

// One case for each of the table's rules. On AMD, the row ops' default rules get one too. A table's archs
// take turns, since their generations differ.
void add_cases(const Table& table, const std::vector<Probe>& probes, std::set<const Rule*>& reached,
               std::vector<Case>& cases) {
  for (const auto& [real, small] : probes) {
    const Target target = parse_target(table.archs[cases.size() % table.archs.size()]);
    const Route route = runtime().tuning().explain(real, target).route;
    const bool is_own = route.rule->origin.starts_with(table.origin);
    const bool counts = is_own || (target.backend == KJ_BACKEND_HIP && real.op->fields()[1].name == "cols");
    if (counts && reached.insert(route.rule).second)
      cases.push_back({small, example_of(small), {small, route.choice}});
  }
  for (const Rule& rule : table.rules) CHECK_MESSAGE(reached.contains(&rule), rule.origin);
}

TEST_CASE("every choice of the unmeasured tables conforms at its wave size" * doctest::test_suite("tables")) {
  std::vector<Probe> probes = row_probes();
  std::ranges::copy(matrix_probes(), std::back_inserter(probes));
  std::set<const Rule*> reached;
  std::vector<Case> cases;
  for (const Table& table : runtime().tuning().tables()) {
    if (table.archs.empty() || table.archs[0] == "sm_90") continue;
    if (parse_target(table.archs[0]).wave_size == device().target().wave_size)
      add_cases(table, probes, reached, cases);
  }
  CHECK(!cases.empty());
  check_cases(cases);
}

}  // namespace
}  // namespace kjit::test
