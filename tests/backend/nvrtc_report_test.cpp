// What kernjit makes of the real NVRTC's log, version and side effects.
#include <langinfo.h>

#include <clocale>

#include "backend/cuda/ptxas_report.h"
#include "support/support.h"

namespace kjit::test {
namespace {

TEST_SUITE_BEGIN("nvrtc");

const Compiler& installed_nvrtc() {
  InstalledCompiler& installed = runtime().store().compiler(KJ_BACKEND_CUDA);
  if (!installed.exists()) skip(installed.why_missing());
  return installed.open();
}

Source hopper_source(std::string_view bounds, std::string_view body) {
  Source source = specialize({.name = "kernel", .arch_specific = true}, parse_target("sm_90"));
  source.text = format("extern \"C\" __global__ void {} kernel(float* out) {{ {} }}", bounds, body);
  return source;
}

TEST_CASE("a remark that speaks of registers does not hide their count") {
  const Resources used = cuda::read_resources(
      "k.h(3): warning: variable was never used // 7 registers\n"
      "ptxas info    : (C7515) Potential Performance Loss: serialized due to accumulator registers of a "
      "wgmma\n"
      "ptxas info    : Function properties for kernel_helper\n"
      "ptxas         .     96 bytes stack frame, 88 bytes spill stores, 88 bytes spill loads\n"
      "ptxas info    : Function properties for kernel\n"
      "ptxas         .     16 bytes stack frame, 8 bytes spill stores, 4 bytes spill loads\n"
      "ptxas info    : Used 168 registers, used 16 barriers, 1024 bytes smem\n",
      "", "kernel");
  CHECK(used.registers == 168);
  CHECK(used.scratch_bytes == 16);
  CHECK(used.spill_bytes == 8);
  CHECK(used.shared_bytes == 1024);
  CHECK(used.remarks ==
        std::vector<std::string>{
            "(C7515) Potential Performance Loss: serialized due to accumulator registers of a wgmma"});
}

TEST_CASE("setmaxnreg counts where ptxas honours it, and is a remark where it does not") {
  constexpr std::string_view kBody = R"(asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); *out = 1;)";
  const Resources honoured = installed_nvrtc().resources(hopper_source("__launch_bounds__(384, 1)", kBody));
  CHECK(honoured.registers == 168);
  CHECK(honoured.raised_registers == 232);
  CHECK(honoured.remarks.empty());

  const Source unbounded = hopper_source("", kBody);
  const Resources ignored = installed_nvrtc().resources(unbounded);
  CHECK(ignored.raised_registers == 0);
  REQUIRE(ignored.remarks.size() == 1);
  CHECK_CONTAINS(ignored.remarks[0], "'setmaxnreg' ignored");
  CHECK(installed_nvrtc().compile(unbounded).remarks == ignored.remarks);
}

TEST_CASE("a compile leaves the thread's locale as it was, also when it fails") {
  const locale_t utf8 = newlocale(LC_ALL_MASK, "C.UTF-8", nullptr);
  REQUIRE(utf8 != nullptr);
  const locale_t before = uselocale(utf8);
  CHECK_FALSE(installed_nvrtc().compile(hopper_source("", "*out = 1;")).code.empty());
  CHECK_REFUSES(installed_nvrtc().compile(hopper_source("", "missing;")), "could not compile");
  CHECK(std::string_view(nl_langinfo(CODESET)) == "UTF-8");
  CHECK(uselocale(before) == utf8);
  freelocale(utf8);
}

TEST_SUITE_END();

}  // namespace
}  // namespace kjit::test
