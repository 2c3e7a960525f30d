// The hard cases of experts, sampling and RoPE, on every variant.
#include "support/variants.h"

namespace kjit::test {
namespace {

TEST_CASE("one expert may take every token" * doctest::test_suite("cases")) {
  EveryVariant call(
      R"("op": "experts", "dtype": "bf16", "hidden": 32, "inner": 16, "tokens": 135, "top_k": 2, "held_experts": 3)");
  call.set("expert_ids", [](int64_t pair) { return pair % 2 == 0 ? 2.0 : -0x1p62; });
  call.check();
}

TEST_CASE("routing by sigmoid, with a bias and groups" * doctest::test_suite("cases")) {
  for (const uint64_t seed : {1, 2, 3, 4}) {
    EveryVariant(
        R"("op": "experts", "dtype": "f32", "hidden": 16, "inner": 16, "tokens": 9, "top_k": 6, "held_experts": 40,
                    "routed_experts": 48, "scoring": "sigmoid")",
        seed)
        .check();
  }
}

TEST_CASE("sampling keeps every token that ties with a kept one" * doctest::test_suite("cases")) {
  EveryVariant call(R"("op": "sample", "dtype": "f16", "cols": 700, "rows": 9)", 1);
  call.set("logits", [](int64_t i) { return i % 5 == 0 ? -HUGE_VAL : static_cast<double>(i * 7 % 41) / 8; });
  call.check();
}

TEST_CASE("RoPE writes MLA's latent cache, and normalizes values whose squares overflow" *
          doctest::test_suite("cases")) {
  EveryVariant call(
      R"("op": "rope", "dtype": "bf16", "tokens": 3, "heads": 2, "kv_heads": 1, "head_dim": 192, "head_dim_k": 576,
                       "head_dim_v": 0, "k_norm_dim": 512, "rotary_dim": 64, "rotate_last": true, "interleaved": true, "cache_dtype": "bf16")");
  call.set("k", [](int64_t i) { return (i < 512 ? 1e30 : 1) * std::sin(static_cast<double>(i)); });
  call.check();
}

}  // namespace
}  // namespace kjit::test
