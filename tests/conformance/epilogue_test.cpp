// Activations and users' epilogues, on every variant of the ops that take them.
#include "ops/expression/expression.h"
#include "support/variants.h"

namespace kjit::test {
namespace {

// A convolution of one channel by a weight of 1 is its activation alone.
TEST_CASE("each activation keeps its relative accuracy far into its tail" * doctest::test_suite("cases")) {
  for (const char* activation : {"relu", "gelu", "gelu_tanh"}) {
    EveryVariant call(
        format(R"("op": "conv2d", "dtype": "f16", "in_channels": 1, "kernel_height": 1, "kernel_width": 1,
                                "bias_dtype": "none", "batch": 1, "height": 16, "width": 16, "activation": "{}")",
               activation));
    call.set("weight", [](int64_t) { return 1.0; });
    call.set("x", [](int64_t i) { return i == 0 ? NAN : static_cast<double>(i - 160) / 32; });
    call.tensor("out").tolerance = {.ulps = 0.51};
    call.check([](const std::vector<double>& out) { CHECK(std::isnan(out.front())); });
  }
}

TEST_CASE("an epilogue reads four tensors, however they broadcast" * doctest::test_suite("cases")) {
  const int32_t id = add_expression({.epilogue = "(keep ? value * gain : -0.5) + shift / divisor + other",
                                     .arguments = {"unused", "divisor"},
                                     .tensors = {"f16 gain", "bool keep", "f32 shift", "bf16 other"}})
                         .id;
  uint64_t seed = 0;
  for (
      const char* call : {
          R"("op": "rms_norm", "dtype": "bf16", "cols": 256, "rows": 12, "outer_dims": 3, "out_dtype": "i8",
              "quantization": "per_token")",
          R"("op": "layer_norm", "dtype": "f16", "cols": 203, "rows": 6, "outer_dims": 2)",
          R"("op": "conv2d", "dtype": "f16", "in_channels": 8, "out_channels": 10, "batch": 2, "height": 5,
              "width": 7, "residual": true)",
          R"("op": "linear", "dtype": "f16", "in_features": 520, "out_features": 22, "tokens": 9, "gated": true)",
      }) {
    EveryVariant(format(R"({}, "epilogue": {})", call, id), ++seed).check();
  }
}

}  // namespace
}  // namespace kjit::test
