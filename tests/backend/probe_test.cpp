// The kernel by which attention's reference evaluates an expression. No op lists it among its own.
#include "offline/trial.h"
#include "ops/attention/attention.h"
#include "ops/attention/expression.h"
#include "support/support.h"

namespace kjit::test {
namespace {

void check_probe_compiles(const Target& target) {
  InstalledCompiler& compiler = runtime().store().compiler(target.backend);
  if (!compiler.exists()) skip(compiler.why_missing());
  Problem one_row = problem(
      R"("op": "attention", "dtype": "f32", "width": 8, "heads": 1, "batch": 1, "queries": 1, "keys": 1)");
  one_row.compiled[attention::kExpression] =
      attention::add_expression("tanh(score) * a", "key <= query", {"a"}).id;
  const Op& op = *one_row.op;
  const Trial trial(device(), op, example_of(one_row), 0);

  Values values;
  values.fill(std::vector<double>(8));
  size_t code_bytes = 0;
  const auto compile = [&](const KernelSpec& spec, uint32_t, std::span<std::byte>) {
    code_bytes = compiler.open().compile(specialize(spec, target)).code.size();
  };
  harness_of(op)->reference(trial.call(), values, compile);
  CHECK(code_bytes > 0);
}

TEST_CASE("an expression's probe compiles for NVIDIA" * doctest::test_suite("nvrtc")) {
  check_probe_compiles(parse_target("sm_75"));
}

TEST_CASE("an expression's probe compiles for AMD" * doctest::test_suite("hiprtc")) {
  check_probe_compiles(parse_target("gfx942"));
}

}  // namespace
}  // namespace kjit::test
