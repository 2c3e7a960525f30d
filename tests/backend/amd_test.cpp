// The real hipRTC and HIP runtime, and clang for the archs that are newer than them. No GPU is needed.
#include "backend/amd_tools.h"
#include "backend/gpu/api.h"
#include "backend/hip/api.h"
#include "backend/hip/code_object.h"
#include "backend/hip/hiprtc.h"
#include "backend/shared_library.h"
#include "support/random_cases.h"
#include "support/support.h"

namespace kjit::test {
namespace {

void check_code(const Solution& solution, const Target& target) {
  INFO(target.arch, " ", describe(solution.problem), " with ", describe(solution.choice));
  const std::string code =
      compile_for_amd(specialize(solution.problem.op->kernels(solution).front(), target));
  const Resources used = hip::read_resources(code);
  CHECK(used.scratch_bytes == 0);
  CHECK(used.registers > 0);
  CHECK(used.registers <= 256);

  int wide_loads = 0;
  int other_loads = 0;
  int loads_after_a_wait = 0;
  int conversions = 0;
  bool waited = false;
  for (const std::string& line : instructions_of(code)) {
    const auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
    // Single elements are loaded only in an overflowed row's second turn.
    const bool one_element = has("_load_ushort") || has("_load_u16") || has("_d16");
    if (!one_element && (has("global_load") || has("flat_load") || has("buffer_load"))) {
      ++(has("global_load_dwordx4") || has("global_load_b128") ? wide_loads : other_loads);
      loads_after_a_wait += waited ? 1 : 0;
    }
    waited = waited || (wide_loads > 0 && (has("vmcnt") || has("s_wait_loadcnt")));
    conversions += has("v_cvt_pk_bf16_f32") ? 1 : 0;
  }
  CHECK(wide_loads >= 2);
  CHECK(other_loads == 0);
  if (solution.choice.variant->name != "looped") CHECK(loads_after_a_wait == 0);
  CHECK((conversions > 0) == (target.arch == "gfx950" || target.arch == "gfx1250"));
}

TEST_CASE("hipRTC compiles every op and variant" * doctest::test_suite("hiprtc")) {
  hiprtc();
  uint64_t seed = 0;
  for (const char* arch : {"gfx90a", "gfx942:sramecc+:xnack-", "gfx1100", "gfx1201"}) {
    INFO(arch);
    compile_all(one_case_for_each_variant(parse_target(arch), ++seed), parse_target(arch));
  }
}

TEST_CASE("an arch that hipRTC does not know is refused with those it does" * doctest::test_suite("hiprtc")) {
  Source source{KJ_BACKEND_HIP, "gfx9999"};
  CHECK_REFUSES(hiprtc().compile(source), "cannot compile for gfx9999; it knows ");
  CHECK_REFUSES(hiprtc().compile(source), "gfx942");
}

TEST_CASE("the real HIP runtime loads and binds, and the host works without a GPU" *
          doctest::test_suite("hiprtc")) {
  hiprtc();
  // With no GPU, the back end stops before it binds most of them.
  const SharedLibrary library(hip::locate_rocm_library({"libamdhip64.so.7", "libamdhip64.so.6"}));
#define KJ_CHECK_EXPORTED(member, cuda, hip, ...) CHECK_NOTHROW(std::ignore = library.symbol(#hip));
  KJ_GPU_DRIVER_CALLS(KJ_CHECK_EXPORTED)
  KJ_HIP_RUNTIME_CALLS(KJ_CHECK_EXPORTED)
  const std::string answer = error_of([] { find_device({KJ_BACKEND_HIP, 0}); });
  if (answer != "no error") {
    CHECK(answer ==
          "no hip device: cannot count devices: the driver says hipErrorNoDevice; the host device works "
          "without one");
  }
  const Problem small = problem(R"("op": "rms_norm", "dtype": "f16", "rows": 2, "cols": 64)");
  check_case(
      {small, example_of(small), {small, runtime().tuning().explain(small, device().target()).route.choice}});
}

TEST_CASE("clang compiles every op and variant for the newest archs" * doctest::test_suite("amd_code")) {
  uint64_t seed = 10;
  for (const char* arch : {"gfx950", "gfx1250"}) {
    const Target target = parse_target(arch);
    for (const Case& one : one_case_for_each_variant(target, ++seed)) {
      INFO(arch, " ", one.name());
      for (const KernelSpec& spec : one.problem.op->kernels(one.solution)) {
        CHECK(hip::read_resources(compile_for_amd(specialize(spec, target))).registers > 0);
      }
    }
  }
}

TEST_CASE("the norm kernels that the AMD tables pick have the intended code" *
          doctest::test_suite("amd_code")) {
  for (const char* arch : {"gfx942", "gfx950", "gfx1250"}) {
    const Target target = parse_target(arch);
    for (const char* op : {"rms_norm", "layer_norm"}) {
      for (const int cols : {512, 1536, 4096, 32768}) {
        const Problem wanted = problem(format(R"("op": "{}", "dtype": "bf16", "cols": {})", op, cols));
        Problem tallest = wanted;
        tallest.sizes[0] = 1 << 20;
        const std::vector<Route> routes = runtime().tuning().routes(wanted, target);
        for (const size_t position : reachable_routes(routes, {wanted, tallest})) {
          check_code({wanted, routes[position].choice}, target);
        }
      }
    }
  }
}

}  // namespace
}  // namespace kjit::test
