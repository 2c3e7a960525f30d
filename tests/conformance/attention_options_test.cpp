// Attention's options for serving, on every variant that they can reach.
#include "ops/attention/attention.h"
#include "support/variants.h"

namespace kjit::test {
namespace {

// The drafts straddle key 256, where a tile ends in every variant.
TEST_CASE("a tree mask conforms on a paged cache" * doctest::test_suite("cases")) {
  for (const uint64_t seed : {0, 1, 2}) {
    EveryVariant(
        R"("op": "attention", "dtype": "f16", "head_dim": 16, "heads": 4, "kv_heads": 2, "batch": 4, "seqlen_q": 11,
           "seqlen_k": 261, "page_size": 16, "tree_mask": true)",
        seed)
        .check();
  }
}

}  // namespace
}  // namespace kjit::test
