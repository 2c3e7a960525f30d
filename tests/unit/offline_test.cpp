#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "offline/process_pool.h"
#include "offline/rule_fit.h"
#include "offline/table_file.h"
#include "offline/timing.h"
#include "support/support.h"

namespace kjit::test {
namespace {

TEST_CASE("a job that throws, crashes or hangs fails alone") {
  const auto job = [](size_t number) -> std::string {
    if (number == 1) refuse("thrown");
    if (number == 2) std::raise(SIGKILL);
    if (number == 3) std::this_thread::sleep_for(std::chrono::hours(1));
    return "done";
  };
  std::vector<std::string> results(6);
  run_in_processes(results.size(), {2, std::chrono::seconds(2)}, job,
                   [&](size_t number, const JobResult& result) { results[number] = result.text; });
  CHECK(join(results, "|") ==
        "done|thrown|its worker crashed: Killed|it took too long, and its worker was killed|done|done");
}

TEST_CASE("the harness notices a wrong value, a missing one and a stray write") {
  const Problem wanted = problem(R"("op": "rms_norm", "dtype": "f16", "rows": 2, "cols": 64)");
  Trial trial(device(), *wanted.op, example_of(wanted), 0);
  CHECK_CONTAINS(trial.judge().failure, "out: element 0 is nan");
  auto* out = static_cast<uint16_t*>(trial.call().tensors[1]->data);
  for (const auto& [element, failure] :
       {std::pair(5, "out: element 5 is"), {128, "memory in or around out was written"}}) {
    runtime().call(*wanted.op, device().id(), trial.call());
    out[element] ^= 2;
    CHECK_CONTAINS(trial.judge().failure, failure);
  }
}

// Times as a made-up GPU would give them: 1 for every choice, but for what `time_of` says.
std::string fitted(bool generalize,
                   const std::function<double(int64_t rows, const std::string& choice)>& time_of) {
  const Target target = parse_target("sm_80");
  const Workload workload = read_workload(
      JsonNode::parse(
          R"({"format": 1, "problems": [{"op": "rms_norm", "dtype": "f16", "cols": 4096, "rows": {"max": 1024}}]})",
          "w"),
      all_ops());
  Times times;
  const auto times_of = [&](const Problem& sample) -> const Times& {
    for (const Choice& choice : sample.op->choices(sample, target)) {
      times.seconds[describe(choice)] = time_of(sample.sizes[0], describe(choice));
    }
    return times;
  };
  return join(fit_rules(workload, times_of, runtime().tuning(), target, generalize).rules, "\n",
              [](const Json& rule) {
                return format("{} {} {} {}", rule["when"]["cols"].dump(),
                              rule["when"].value("rows", Json()).dump(), rule["variant"].dump(),
                              rule["params"].dump());
              });
}

TEST_CASE("differences inside the noise make no rule") {
  CHECK(fitted(false, [](int64_t rows, const std::string& choice) {
          return 1 + 0.008 * std::sin(static_cast<double>(rows * std::ssize(choice)));
        }) == "");
}

TEST_CASE("a real gain makes one rule, for the rows that have it") {
  const auto time_of = [](int64_t rows, const std::string& choice) {
    if (choice.starts_with("persistent threads=128 vectors_per_thread=4 late_weights=0")) {
      return rows >= 64 ? 0.9 : 1.2;
    }
    return choice.starts_with("persistent threads=256") ? 1.0 : 1.5;
  };
  CHECK(fitted(false, time_of) == R"(4096 {"min":33,"max":1024} "persistent" {"vectors_per_thread":4})");
  CHECK(fitted(true, time_of) == R"({"min":2049} {"max":32} "persistent" {"vectors_per_thread":2})"
                                 "\n"
                                 R"({"min":2049} null "persistent" {"vectors_per_thread":4})");
}

TEST_CASE("attention's general rules follow the load on an SM, and a cache is warmed for both sides") {
  Target target = parse_target("sm_90");
  target.multiprocessors = 100;
  const Workload workload = read_workload(
      JsonNode::parse(
          R"({"format": 1, "problems": [{"op": "attention", "dtype": "bf16", "head_dim": 64, "heads": 32,
                          "kv_heads": 8, "seqlen_q": 1, "seqlen_k": 4096, "batch": [5, 20]}]})",
          "w"),
      all_ops());
  Times times;
  const auto times_of = [&](const Problem& sample) -> const Times& {
    for (const Choice& choice : sample.op->choices(sample, target))
      times.seconds[key_of(choice)] =
          choice.variant->name == (sample.sizes[0] == 5 ? "decode" : "hopper") ? 1 : 2;
    return times;
  };
  const std::vector<Json> rules = fit_rules(workload, times_of, runtime().tuning(), target, true).rules;
  REQUIRE(rules.size() == 2);
  CHECK(rules[0]["when"].dump() == R"({"dtype":["f16","bf16"],"groups_per_sm":{"max":0.8}})");

  const TemporaryDirectory scratch;
  const std::string path = scratch.path() + "/table.json";
  merge_into_table(path, target, all_ops(), {rules, "", Json::object()});
  const Tuning tuning({path}, all_ops());
  const Problem& small = workload.front().smallest;
  CHECK(tuning.explain(small, target).route.choice.variant->name == "decode");
  target.multiprocessors = 20;
  CHECK(tuning.explain(small, target).route.choice.variant->name == "hopper");
  const std::vector<Route> routes = tuning.routes(small, target);
  CHECK(reachable_routes(routes, workload.front(), GpuSize::own).size() == 1);
  CHECK(reachable_routes(routes, workload.front(), GpuSize::any).size() == 2);
}

TEST_CASE("linear's general rules take the tile that fills whole waves of this GPU") {
  Target target = parse_target("sm_90");
  target.multiprocessors = 100;
  const Workload workload = read_workload(
      JsonNode::parse(R"({"format": 1, "problems": [{"op": "linear", "dtype": "bf16", "in_features": 1024,
                          "tokens": 1280, "out_features": [1920, 2560, 5760, 7680, 9600, 10240]}]})",
                      "w"),
      all_ops());
  const Field& wave = *std::ranges::find(workload.front().smallest.op->fields(), "wave_tile", &Field::name);
  Times times;
  const auto times_of = [&](const Problem& sample) -> const Times& {
    const std::string best =
        format("hopper block_m=128 block_n={} ", std::fmod(wave.value(sample, 100), 1000));
    for (const Choice& choice : sample.op->choices(sample, target))
      times.seconds[key_of(choice)] = describe(choice).starts_with(best) ? 1 : 2;
    return times;
  };
  const Fit fit = fit_rules(workload, times_of, runtime().tuning(), target, true);
  CHECK(fit.after == 1);
  // Also the tiles that no problem here asks for.
  const auto block_n = [](const Json& rule) {
    return format("{}:{}", rule["when"]["wave_tile"].dump(), rule["params"]["block_n"].dump());
  };
  CHECK(join(fit.rules, " ", block_n) == "128096:96 128128:128 128160:160 128192:192 128224:224 128256:256");
}

TEST_CASE("a tuned rule replaces one that has the same tests under their aliases") {
  const TemporaryDirectory scratch;
  const std::string path = scratch.path() + "/table.json";
  replace_file(path, R"({"format": 1, "target": {"arch": "sm_80"}, "rules": [
      {"op": "attention", "when": {"head_dim": 64}, "variant": "portable"},
      {"op": "attention", "when": {"head_dim": 128}, "variant": "portable"}]})");
  const Json tuned = Json::parse(R"({"op": "attention", "when": {"width": 64}, "variant": "decode"})");
  merge_into_table(path, parse_target("sm_80"), all_ops(), {std::vector<Json>(1, tuned), "", Json::object()});
  const Json rules = JsonNode::read(path).document_in_order()["rules"];
  REQUIRE(rules.size() == 2);
  CHECK(rules[0].dump() == tuned.dump());
}

}  // namespace
}  // namespace kjit::test
