// Attention's options for serving, on every variant that they can reach.
#include "ops/attention/attention.h"
#include "ops/expression/expression.h"
#include "support/variants.h"

namespace kjit::test {
namespace {

// The drafts straddle key 256, where a tile ends in every variant.
TEST_CASE("fp8 queries conform" * doctest::test_suite("cases")) {
  uint64_t seed = 0;
  for (const char* options : {R"("head_dim": 32, "causal": true, "page_size": 16)",
                              R"("head_dim": 40, "head_dim_v": 144, "mask": "bf16", "varlen": true)"}) {
    EveryVariant(format(R"("op": "attention", "dtype": "f16", "fp8_queries": true, "heads": 2, "kv_heads": 1,
                           "batch": 2, "seqlen_q": 35, "seqlen_k": 277, {})",
                        options),
                 ++seed)
        .check();
  }
}

TEST_CASE("a tree mask conforms on a paged cache" * doctest::test_suite("cases")) {
  for (const uint64_t seed : {0, 1, 2}) {
    EveryVariant(
        R"("op": "attention", "dtype": "f16", "head_dim": 16, "heads": 4, "kv_heads": 2, "batch": 4, "seqlen_q": 11,
           "seqlen_k": 261, "page_size": 16, "tree_mask": true)",
        seed)
        .check();
  }
}

// The ids change every 150 tokens, so some tiles are skipped, some fully unmasked and some mixed.
TEST_CASE("an expression reads its tensors by token, and only inside them" * doctest::test_suite("cases")) {
  const kj_expression& expression =
      add_expression({"score + bias[head - 1][batch][query - key]",
                      "doc[query_token] == doc[key_token] && (live[key] || key > 9)",
                      "",
                      {},
                      {"i32 doc[]", "bool live[]", "f16 bias[][][]"}});
  for (const uint64_t seed : {0, 1}) {
    EveryVariant(
        format(R"("op": "attention", "dtype": "f16", "head_dim": 8, "heads": 1, "batch": 2, "seqlen_q": 200,
                  "seqlen_k": 600, "varlen": true, "expression": {})",
               expression.id),
        seed)
        .check();
  }
}

}  // namespace
}  // namespace kjit::test
