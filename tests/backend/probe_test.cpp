// The kernels by which references evaluate a user's expression. No op lists them among its own.
#include "offline/trial.h"
#include "ops/expression/expression.h"
#include "support/support.h"

namespace kjit::test {
namespace {

void check_probe_compiles(const Target& target, const Problem& one_row) {
  InstalledCompiler& compiler = runtime().store().compiler(target.backend);
  if (!compiler.exists()) skip(compiler.why_missing());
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

void check_probes_compile(const Target& target) {
  const int32_t score = add_expression({"tanh(score) * a", "key <= query", "", {"a"}}).id;
  check_probe_compiles(
      target,
      problem(format(
          R"("op": "attention", "dtype": "f32", "width": 8, "heads": 1, "batch": 1, "queries": 1, "keys": 1,
         "expression": {})",
          score)));
  const int32_t epilogue =
      add_expression({.epilogue = "clamp(gelu(value), -0.1, max(a, 2)) / a", .arguments = {"a"}}).id;
  check_probe_compiles(
      target,
      problem(format(R"("op": "rms_norm", "dtype": "f32", "cols": 8, "rows": 1, "epilogue": {})", epilogue)));
}

TEST_CASE("an expression's probe compiles for NVIDIA" * doctest::test_suite("nvrtc")) {
  check_probes_compile(parse_target("sm_75"));
}

TEST_CASE("an expression's probe compiles for AMD" * doctest::test_suite("hiprtc")) {
  check_probes_compile(parse_target("gfx942"));
}

}  // namespace
}  // namespace kjit::test
