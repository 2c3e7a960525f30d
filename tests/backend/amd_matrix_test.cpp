// The machine code of the kernels on AMD's matrix cores. With no GPU, it is all that says they can be quick.
#include "backend/amd_tools.h"
#include "backend/hip/code_object.h"
#include "offline/peak.h"
#include "ops/common/fields.h"

namespace kjit::test {
namespace {

struct AmdArch {
  std::string_view name;
  int64_t lds_kibibytes;  // that 4 SIMDs share
  std::string_view bf16_instruction;
  std::string_view fp8_dtype{};  // if it has an instruction for one
  std::string_view fp8_instruction{};
};

constexpr std::array<AmdArch, 6> kAmdArchs{{
    {"gfx90a", 64, "v_mfma_f32_16x16x16bf16_1k"},
    {"gfx942", 64, "v_mfma_f32_16x16x16_bf16", "e4m3fnuz", "v_mfma_f32_16x16x32_fp8_fp8"},
    {"gfx950", 160, "v_mfma_f32_16x16x32_bf16", "e4m3fn", "v_mfma_f32_16x16x32_fp8_fp8"},
    {"gfx1100", 128, "v_wmma_f32_16x16x16_bf16"},
    {"gfx1201", 128, "v_wmma_f32_16x16x16_bf16", "e4m3fn", "v_wmma_f32_16x16x16_fp8_fp8"},
    {"gfx1250", 320, "v_wmma_f32_16x16x32_bf16", "e4m3fn", "v_wmma_f32_16x16x64_fp8_fp8"},
}};

// The instructions that some backward branch repeats, one to a line.
std::string loops_of(const std::string& code) {
  std::vector<std::pair<int64_t, std::string>> pending;  // by address
  std::string loops;
  for (const std::string& line : instructions_of(code)) {
    const size_t comment = line.find("// ");
    if (comment == std::string::npos) continue;
    const int64_t address = std::stoll(line.substr(comment + 3), nullptr, 16);
    const std::vector<std::string> words = split(line.substr(0, comment), " \t");
    pending.emplace_back(address, words.at(0));
    if (words[0] != "s_branch" && !words[0].starts_with("s_cbranch")) continue;
    const int64_t target = address + 4 + int64_t{4} * static_cast<int16_t>(std::stoi(words.at(1)));
    for (; target <= address && !pending.empty() && pending.back().first >= target; pending.pop_back())
      loops += pending.back().second + '\n';
  }
  return loops;
}

int64_t threads_of(const std::string& code) {
  constexpr std::string_view kKey = ".max_flat_workgroup_size:";
  const std::string notes = inspect("llvm-readelf-22", "--notes", code);
  return std::stoll(notes.substr(notes.find(kKey) + kKey.size()));
}

// The table's choice. gfx1250's table has no WMMA, so there it is what gfx1201's would be.
Choice choice_for(const Problem& wanted, const Target& target) {
  if (target.arch != "gfx1250") return runtime().tuning().explain(wanted, target).route.choice;
  Choice choice = runtime().tuning().explain(wanted, parse_target("gfx1201")).route.rule->choice;
  REQUIRE(wanted.op->legalize(wanted, target, choice).empty());
  return choice;
}

void check_matrix_code(const AmdArch& arch, std::string_view members, std::string_view instruction) {
  const Target target = parse_target(arch.name);
  const Problem wanted = problem(members);
  const Choice choice = choice_for(wanted, target);
  INFO(target.arch, " ", describe(wanted), " with ", describe(choice));
  const std::string code = compile_for_amd(specialize(wanted.op->kernels({wanted, choice}).front(), target));

  const Resources used = hip::read_resources(code);
  CHECK(used.scratch_bytes == 0);
  CHECK(used.registers <= 256);
  const int64_t blocks_for_two_waves = ceil_div(int64_t{2} * 4 * target.wave_size, threads_of(code));
  CHECK(blocks_for_two_waves * used.shared_bytes <= arch.lds_kibibytes << 10);

  const std::string loops = loops_of(code);
  const auto repeats = [&](std::string_view name) { return loops.find(name) != std::string::npos; };
  CHECK_MESSAGE(repeats(instruction), instruction);
  CHECK((repeats("global_load_dwordx4") || repeats("global_load_b128")));
  CHECK(!repeats("v_accvgpr"));
}

TEST_CASE("AMD's matrix kernels have the intended code" * doctest::test_suite("amd_matrix_code")) {
  constexpr std::string_view kHeads = R"("op": "attention", "head_dim": 128, "heads": 32, "kv_heads": 8)";
  constexpr std::string_view kLayer = R"("op": "linear", "in_features": 4096, "out_features": 4096)";
  for (const AmdArch& arch : kAmdArchs) {
    for (
        const std::string& members :
        {format(R"({}, "causal": true, "seqlen_q": 4096, "seqlen_k": 4096)", kHeads),
         format(R"({}, "page_size": 16, "seqlen_q": 1, "seqlen_k": 4096)", kHeads),
         format(R"({}, "tokens": 4096)", kLayer),
         std::string(R"("op": "conv2d", "layout": "nhwc", "in_channels": 256, "height": 64, "width": 64)"),
         std::string(
             R"("op": "experts", "hidden": 2048, "inner": 768, "top_k": 2, "held_experts": 8, "tokens": 4096)")}) {
      check_matrix_code(arch, members + R"(, "dtype": "bf16")", arch.bf16_instruction);
    }
    check_matrix_code(arch, format(R"({}, "tokens": 16, "dtype": "f16")", kLayer), "_f32_16x16x");
    if (!arch.fp8_dtype.empty())
      check_matrix_code(arch, format(R"({}, "tokens": 4096, "dtype": "{}")", kLayer, arch.fp8_dtype),
                        arch.fp8_instruction);
  }
}

TEST_CASE("4-bit weights for a few tokens fit RDNA's registers" * doctest::test_suite("amd_matrix_code")) {
  const Target target = parse_target("gfx1100");
  const Problem wanted = problem(R"("op": "linear", "dtype": "f16", "form": "int4_g128", "gated": true,
                                    "in_features": 4096, "out_features": 14336, "tokens": 4)");
  const KernelSpec kernel = wanted.op->kernels({wanted, choice_for(wanted, target)}).front();
  CHECK(hip::read_resources(compile_for_amd(specialize(kernel, target))).scratch_bytes == 0);
}

TEST_CASE("the kernel that finds the peak repeats the matrix instruction" *
          doctest::test_suite("amd_matrix_code")) {
  for (const AmdArch& arch : kAmdArchs) {
    const Target target = parse_target(arch.name);
    CHECK_CONTAINS(loops_of(compile_for_amd(specialize(peak_kernel(target), target))), arch.bf16_instruction);
  }
}

}  // namespace
}  // namespace kjit::test
