#include <algorithm>
#include <random>
#include <set>

#include "offline/kernel_set.h"
#include "support/support.h"

namespace kjit::test {
namespace {

class UserTables {
 public:
  UserTables& add(std::string_view target, std::string_view rules) {
    files_.push_back(directory_ / format("t{}.json", files_.size()));
    replace_file(files_.back(), format(R"({{"format": 1, "target": {{{}}}, "rules": [{}]}})", target, rules));
    return *this;
  }
  [[nodiscard]] Tuning tuning() const { return {files_, all_ops()}; }

 private:
  TemporaryDirectory directory_;
  std::vector<std::string> files_;
};

std::string looped(int threads, std::string_view when = "") {
  return format(R"({{"op": "rms_norm", "when": {{{}}}, "variant": "looped", "params": {{"threads": {}}}}})",
                when, threads);
}

std::string picked(const Tuning& tuning, const char* arch, std::string_view members, const char* gpu = "") {
  Target target = parse_target(arch);
  target.gpu = gpu;
  return describe(tuning.explain(problem(format(R"("op": "rms_norm", {})", members)), target).route.choice);
}

TEST_CASE("the portable default cuts where it says") {
  const Tuning& tuning = runtime().tuning();
  CHECK_CONTAINS(picked(tuning, "sm_80", R"("dtype": "f32", "rows": 1, "cols": 128)"), "multi_row");
  CHECK_CONTAINS(picked(tuning, "sm_80", R"("dtype": "f32", "rows": 1, "cols": 768)"), "persistent");
  CHECK_CONTAINS(picked(tuning, "sm_80", R"("dtype": "f16", "rows": 1, "cols": 768)"), "multi_row");
  CHECK_CONTAINS(picked(tuning, "sm_80", R"("dtype": "f16", "rows": 2048, "cols": 2048)"), "persistent");
  CHECK_CONTAINS(picked(tuning, "sm_80", R"("dtype": "f16", "rows": 2049, "cols": 2048)"), "multi_row");
  CHECK_CONTAINS(picked(tuning, "sm_80", R"("dtype": "f16", "rows": 1, "cols": 4104)"), "looped");
  CHECK_CONTAINS(picked(tuning, "gfx942", R"("dtype": "f16", "rows": 8192, "cols": 1536)"), "persistent");
  CHECK_CONTAINS(picked(tuning, "gfx942", R"("dtype": "f16", "rows": 8193, "cols": 1536)"), "multi_row");
}

TEST_CASE("a user's table beats the shipped ones, and a GPU's an arch's") {
  const Tuning tuning = UserTables()
                            .add(R"("arch": "sm_90")", looped(64))
                            .add(R"("arch": "sm_90", "card": "H200")", looped(128))
                            .tuning();
  const char* members = R"("dtype": "bf16", "rows": 1, "cols": 4096)";
  CHECK_CONTAINS(picked(tuning, "sm_90", members, "NVIDIA H100 80GB HBM3"), "looped threads=64");
  CHECK_CONTAINS(picked(tuning, "sm_90", members, "NVIDIA H200"), "looped threads=128");
  CHECK_CONTAINS(picked(tuning, "sm_89", members), "persistent");
}

TEST_CASE("a rule that is not legal is passed over, and explain says why") {
  const Tuning tuning =
      UserTables()
          .add(R"("arch": "any")", R"({"op": "rms_norm", "variant": "cluster"},)" + looped(96))
          .tuning();
  const Explanation why = tuning.explain(
      problem(R"("op": "rms_norm", "dtype": "f16", "rows": 1, "cols": 4096)"), parse_target("gfx90a"));
  CHECK(why.earlier.at(0).why == "not legal: gfx90a has no clusters");
  CHECK(why.earlier.at(1).why == "not legal: a block of 96 threads is not a multiple of 64 up to 1024");
  CHECK(why.route.choice.variant->name == "persistent");
}

TEST_CASE("a table may name several archs") {
  const Tuning tuning = UserTables().add(R"("arch": ["sm_86", "gfx1100"])", looped(64)).tuning();
  const char* members = R"("dtype": "bf16", "rows": 1, "cols": 4096)";
  CHECK_CONTAINS(picked(tuning, "sm_86", members), "looped threads=64");
  CHECK_CONTAINS(picked(tuning, "gfx1100", members), "looped threads=64");
  CHECK_CONTAINS(picked(tuning, "sm_89", members), "persistent");
  CHECK_REFUSES(UserTables().add(R"("arch": ["sm_86", "any"])", looped(64)).tuning(), "is not a target");
}

TEST_CASE("a batch-invariant problem passes over rules that test the batch") {
  const Tuning tuning =
      UserTables().add(R"("arch": "any")", looped(64, R"("rows": {"max": 8})") + "," + looped(128)).tuning();
  CHECK_CONTAINS(picked(tuning, "sm_90", R"("dtype": "f16", "rows": 1, "cols": 4096)"), "threads=64");
  CHECK_CONTAINS(
      picked(tuning, "sm_90", R"("dtype": "f16", "rows": 1, "cols": 4096, "batch_invariant": true)"),
      "threads=128");
}

TEST_CASE("a faulty table is refused with its file, path and the nearest word") {
  const auto error = [](std::string_view rule) {
    return error_of([&] { std::ignore = UserTables().add(R"("arch": "any")", rule).tuning(); });
  };
  CHECK_CONTAINS(
      error(R"({"op": "rms_norm", "variant": "persistant"})"),
      R"(t0.json: rules[0].variant: "persistant" is not a variant of rms_norm (multi_row, persistent, looped, cluster, split); did you mean "persistent"?)");
  CHECK_CONTAINS(error(looped(64, R"("col": 5)")), R"(did you mean "cols"?)");
  CHECK_CONTAINS(error(looped(64, R"("cols": {"min": 9, "max": 5})")),
                 "rules[0].when.cols: min 9 is above max 5");
  CHECK_CONTAINS(error(looped(2048)),
                 "rules[0].params.threads: expected a whole number from 32 to 1024, found 2048");
  CHECK_REFUSES(read_table(JsonNode::parse(R"({"format": 2, "new": 1})", "t"), all_ops()),
                "format 2 is newer than this release reads");
}

// Warming is sound only if no call can take a route that it did not foresee.
TEST_CASE("warming a range covers the route of every call in it") {
  const Workload workload = read_workload(JsonNode::parse(R"({"format": 1, "problems": [
      {"op": "layer_norm", "dtype": "bf16", "cols": [64, 1536, 262144]},
      {"op": "softmax", "dtype": "f32", "cols": {"min": 1, "max": 300000}}]})",
                                                          "w"),
                                          all_ops());
  for (const char* arch : {"sm_90", "gfx942"}) {
    const Target target = parse_target(arch);
    KernelSet kernels;
    kernels.add(workload, runtime().tuning(), target);
    const size_t foreseen = kernels.kernels().size();
    for (const char* members : {R"("op": "layer_norm", "dtype": "bf16", "cols": 1536)",
                                R"("op": "layer_norm", "dtype": "bf16", "cols": 262144)",
                                R"("op": "softmax", "dtype": "f32", "cols": 77)",
                                R"("op": "softmax", "dtype": "f32", "cols": 4096)",
                                R"("op": "softmax", "dtype": "f32", "cols": 151937)"}) {
      for (int64_t rows = 1; rows < 100'000; rows += rows / 3 + 1) {
        const Problem call = problem(format(R"({}, "rows": {})", members, rows));
        const std::vector<Route> routes = runtime().tuning().routes(call, target);
        for (const bool has_workspace : {true, false}) {
          const auto taken = std::find_if(routes.begin(), routes.end(), [&](const Route& route) {
            Facts facts(call);
            return route.takes(facts, has_workspace);
          });
          kernels.add({call, taken->choice}, target, {call, call});
        }
      }
    }
    CHECK(kernels.kernels().size() == foreseen);
  }
}

TEST_CASE("a hundred rules over three sizes reach what trying every size does, with few companions") {
  std::mt19937 random(1);
  std::vector<std::string> rules;
  for (int i = 0; i < 100; ++i) {
    const auto bounds = [&] {
      const auto low = 1 + random() % 20;
      return format(R"({{"min": {}, "max": {}}})", low, low + random() % 12);
    };
    rules.push_back(format(
        R"({{"op": "conv2d", "when": {{"batch": {}, "height": {}, "width": {}}}, "variant": "portable", "params": {{"winograd": {}}}}})",
        bounds(), bounds(), bounds(), i % 2 * 2));
  }
  const Tuning tuning = UserTables().add(R"("arch": "any")", join(rules)).tuning();
  const Target target = parse_target("sm_80");  // whose rules do not depend on waves
  const Problem smallest =
      problem(R"("op": "conv2d", "dtype": "f16", "in_channels": 64, "batch": 1, "height": 1, "width": 1)");
  ProblemRange range{smallest, smallest};
  range.largest.sizes = {16, 16, 16};

  const std::vector<Route> routes = tuning.routes(smallest, target);
  std::set<size_t> taken;
  for (int64_t i = 0; i < 16 * 16 * 16; ++i) {
    Problem one = smallest;
    one.sizes = {1 + i / 256, 1 + i / 16 % 16, 1 + i % 16};
    Facts facts(one);
    taken.insert(std::ranges::find_if(routes, [&](const Route& route) { return route.takes(facts, true); }) -
                 routes.begin());
  }
  CHECK(reachable_routes(routes, range) == std::vector(taken.begin(), taken.end()));
  // The range, and for each of two forms the prepared call and its preparing: each is searched in its turn.
  CHECK(tuning.with_companions(std::array{range}, target).size() == 5);
}

TEST_CASE("mla is not legal where half of V is wider than a wgmma") {
  const Problem wanted = problem(
      R"("op": "attention", "dtype": "f16", "head_dim": 576, "heads": 8, "batch": 1, "seqlen_q": 1, "seqlen_k": 64)");
  Choice choice{&*std::ranges::find(wanted.op->variants(), "mla", &Variant::name)};
  CHECK(wanted.op->legalize(wanted, parse_target("sm_90"), choice) == "a wgmma has at most 256 columns");
}

TEST_CASE("a variant that the target lacks says what it needs") {
  const Problem wanted = problem(
      R"("op": "attention", "dtype": "f16", "width": 64, "heads": 1, "batch": 1, "queries": 99, "keys": 99)");
  CHECK(Tuning({}, all_ops()).explain(wanted, parse_target("sm_80")).earlier.back().why ==
        "not legal: sm_80 has no wgmma with TMA, as sm_90 has");
}

}  // namespace
}  // namespace kjit::test
