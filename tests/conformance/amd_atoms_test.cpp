// Each generation of AMD's matrix instructions that the device has: a GPU its own, and the host three.
#include "support/random_cases.h"
#include "support/support.h"

namespace kjit::test {
namespace {

std::vector<Case> cases_of(const Problem& wanted) {
  std::vector<Case> cases;
  for (const Variant& variant : wanted.op->variants()) {
    if (variant.name != "mfma" && variant.name != "wmma") continue;
    const Field& generation = variant.params.back();
    for (int64_t nth = generation.min; nth <= generation.max; ++nth) {
      Choice choice{&variant};
      choice.params[generation.slot] = nth;
      if (wanted.op->legalize(wanted, device().target(), choice).empty())
        cases.push_back({wanted, example_of(wanted), {wanted, choice}});
    }
  }
  return cases;
}

TEST_CASE("every generation of AMD's atoms conforms" * doctest::test_suite("amd_atoms")) {
  const Target& target = device().target();
  const size_t own = target.has_mfma() || target.has_wmma() ? 1 : 0;
  std::vector<Case> cases;
  // K ends in half a slice; fp8 is multiplied as it is stored where the generation can; f32 is bf16x3.
  for (
      const char* members :
      {R"("op": "attention", "dtype": "bf16", "head_dim": 40, "head_dim_v": 64, "heads": 1, "seqlen_q": 21, "seqlen_k": 150)",
       R"("op": "linear", "dtype": "e4m3fn", "in_features": 208, "out_features": 40, "tokens": 19, "gated": true)",
       R"("op": "conv2d", "dtype": "f32", "form": "direct_split", "in_channels": 24, "height": 5, "width": 6)"}) {
    const std::vector<Case> more = cases_of(problem(members));
    CHECK(more.size() == (target.backend == KJ_BACKEND_HOST ? 3 : own));
    cases.insert(cases.end(), more.begin(), more.end());
  }
  check_cases(cases);
}

}  // namespace
}  // namespace kjit::test
