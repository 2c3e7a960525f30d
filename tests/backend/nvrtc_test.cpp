// The real NVRTC, with no GPU.
#include "support/random_cases.h"
#include "support/support.h"

namespace kjit::test {
namespace {

TEST_SUITE_BEGIN("nvrtc");

const Compiler& nvrtc() {
  InstalledCompiler& installed = runtime().store().compiler(KJ_BACKEND_CUDA);
  if (!installed.exists()) skip(installed.why_missing());
  return installed.open();
}

Source table_source(std::string_view members, const Target& target) {
  const Problem wanted = problem(members);
  return specialize(
      wanted.op->kernels({wanted, runtime().tuning().explain(wanted, target).route.choice}).front(), target);
}

TEST_CASE("every op and variant compiles for every NVIDIA arch") {
  nvrtc();
  uint64_t seed = 0;
  for (const char* arch : {"sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"}) {
    INFO(arch);
    compile_all(one_case_for_each_variant(parse_target(arch), ++seed), parse_target(arch));
  }
}

TEST_CASE("the H100's kernels for common widths spill nothing") {
  for (const int cols : {128, 768, 4096, 7168, 32768}) {
    const Resources used = nvrtc().resources(
        table_source(format(R"("op": "layer_norm", "dtype": "bf16", "rows": 4096, "cols": {})", cols),
                     parse_target("sm_90")));
    CHECK(used.registers >= 16);
    CHECK(used.scratch_bytes == 0);
  }
}

TEST_CASE("a compile error points into the template") {
  const std::array<EmbeddedFile, 2> templates{
      {{"device/cuda.h", "#define KJ_KERNEL(name, type)\n"}, {"bad.h", "// line 1\nint wrong = missing;\n"}}};
  CHECK_REFUSES(
      nvrtc().compile(specialize({"kernel", {"bad.h"}, "int", {}}, parse_target("sm_90"), templates)),
      "bad.h(2)");
}

TEST_CASE("an arch that NVRTC does not know is refused with those it does") {
  CHECK_REFUSES(nvrtc().require_arch("sm_95"), "cannot compile for sm_95; it knows ");
  CHECK_REFUSES(nvrtc().require_arch("sm_95"), "sm_90");
}

TEST_SUITE_END();

}  // namespace
}  // namespace kjit::test
