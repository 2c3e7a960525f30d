// Values that have broken kernels like these, on every variant that they can reach.
#include <cmath>
#include <random>

#include "dispatch/field_json.h"
#include "support/variants.h"

namespace kjit::test {
namespace {

TEST_SUITE_BEGIN("cases");

TEST_CASE("a large common offset costs LayerNorm no accuracy") {
  for (const int cols : {32768, 1024}) {
    for (const double first : {100.0, 1e4}) {
      EveryVariant call(format(
          R"("op": "layer_norm", "dtype": "f32", "rows": 2, "cols": {}, "weight_dtype": "none")", cols));
      call.tensor("out").tolerance = {.relative_l2 = 1e-5};
      std::mt19937 random(1);
      std::normal_distribution normal(100.0, 0.01);
      call.set("x", [&](int64_t i) { return i % cols == 0 ? first : normal(random); });
      call.check();
    }
  }
}

TEST_CASE("a constant row gives exactly the bias") {
  for (const int cols : {7, 1000, 4099, 20000}) {
    EveryVariant call(format(R"("op": "layer_norm", "dtype": "f32", "rows": 2, "cols": {})", cols));
    call.set("x", [&](int64_t i) { return i < cols ? 1234.567 : -0.1; });
    call.set("bias", [](int64_t) { return 0.375; });
    call.check([](const auto& out) { CHECK(all_are(out, [](double y) { return y == 0.375; })); });
  }
}

TEST_CASE("f16 values whose squares overflow f16 normalize to 1") {
  EveryVariant call(R"("op": "rms_norm", "dtype": "f16", "rows": 2, "cols": 20000)");
  call.set("x", [](int64_t) { return 300; });
  call.set("weight", [](int64_t) { return 1; });
  call.check([](const auto& out) { CHECK(all_are(out, [](double y) { return y == 1; })); });
}

// The middle row is ordinary, and shares its block with the others.
TEST_CASE("values whose squares overflow f32 are normalized") {
  for (
      const char* members :
      {R"("op": "rms_norm", "dtype": "bf16", "cols": 40)",
       R"("op": "layer_norm", "dtype": "f32", "cols": 1003)",
       R"("op": "layer_norm", "dtype": "bf16", "cols": 20000)",
       R"("op": "rms_norm", "dtype": "f32", "cols": 20000, "residual_dtype": "f32")",
       R"("op": "rms_norm", "dtype": "bf16", "cols": 4099, "residual_dtype": "bf16")",
       R"("op": "rms_norm", "dtype": "bf16", "cols": 8200, "out_dtype": "e4m3fn", "quantization": "per_token")",
       R"("op": "rms_norm", "dtype": "bf16", "cols": 8320, "out_dtype": "e4m3fn", "quantization": "per_group_128")"}) {
    EveryVariant call(format(R"({}, "rows": 4)", members));
    if (auto& sum = call.example.tensors[operand(rms_norm_op(), "residual_out")]) sum->in_place = true;
    const int64_t cols = call.tensor("x").view.shape[1];
    call.set("x", [&](int64_t i) {
      const double value = std::sin(static_cast<double>(i));
      return std::array{1e20 * value, value, 3.3e38 * value, i % cols == 7 ? 1e30 : value}[i / cols];
    });
    call.check([&](const auto& out) { CHECK(std::abs(out[3 * cols + 7]) > 1); });
  }
}

TEST_CASE("teams of several waves in one block take a second turn together") {
  const Problem wanted = problem(R"("op": "layer_norm", "dtype": "bf16", "rows": 7, "cols": 1024)");
  Example example = example_of(wanted);
  example.tensors[operand(*wanted.op, "x")].value().value_of = [](int64_t i, double drawn) {
    return i / 1024 % 3 == 1 ? 1e25 * drawn : drawn;
  };
  const Choice stated = read_choice(
      JsonNode::parse(R"({"variant": "multi_row", "params": {"threads_per_row": 128, "rows_per_block": 2}})",
                      "test"),
      "layer_norm", wanted.op->variants());
  Choice choice = stated;
  REQUIRE(wanted.op->legalize(wanted, device().target(), choice) == "");
  check_case({wanted, example, {wanted, choice}});
}

TEST_CASE("a group whose squares overflow f32 is normalized, beside others that do not") {
  for (const char* layout : {"nchw", "nhwc"}) {
    EveryVariant call(format(
        R"("op": "group_norm", "dtype": "bf16", "channels": 16, "groups": 4, "batch": 2, "pixels": 2400, "layout": "{}")",
        layout));
    call.set("x", [](int64_t i) {
      const double value = std::sin(static_cast<double>(i));
      return std::array{1e20 * value, value, 3e37 * value, i % 9600 == 7 ? 1e30 : value}[i / 9600 % 4];
    });
    call.check();
  }
}

TEST_CASE("every NaN among f32 weights is a NaN in a bf16 output") {
  const Problem wanted =
      problem(R"("op": "rms_norm", "dtype": "bf16", "rows": 1, "cols": 512, "weight_dtype": "f32")");
  const Op& op = *wanted.op;
  Trial trial(device(), op, example_of(wanted), 1);
  constexpr std::array<uint32_t, 4> kNans{0xFFFFFFFF, 0x7FFFFFFF, 0x7FC00000, 0x7F800001};
  for (const Solution& solution : one_of_each_variant(wanted)) {
    device().upload(trial.call().tensors[operand(op, "weight")]->data, kNans.data(), sizeof kNans);
    launch(device(), op, trial.call(), solution.choice, runtime().load(device(), solution));
    std::ignore = trial.judge();
    const std::vector<double>& out = trial.result(operand(op, "out"));
    for (size_t col = 0; col < 8; ++col) CHECK(std::isnan(out[col]) == (col < kNans.size()));
  }
}

TEST_CASE("a NaN spoils its own row and no other") {
  for (const char* op : {"rms_norm", "layer_norm", "softmax"}) {
    EveryVariant call(format(R"("op": "{}", "dtype": "bf16", "rows": 3, "cols": 512)", op));
    call.set("x", [](int64_t i) { return i == 700 ? std::nan("") : std::sin(static_cast<double>(i)); });
    call.check([](const auto& out) {
      CHECK(std::count_if(out.begin(), out.end(), [](double y) { return std::isnan(y); }) == 512);
    });
  }
}

TEST_CASE("softmax of logits that are all -inf but the last is one-hot") {
  for (const int cols : {131072, 1001}) {
    EveryVariant call(format(R"("op": "softmax", "dtype": "f32", "rows": 1, "cols": {})", cols));
    call.set("x", [&](int64_t i) { return i + 1 < cols ? -HUGE_VAL : -3e38; });
    call.check([&](const auto& out) {
      CHECK(std::count(out.begin(), out.end(), 0.0) == cols - 1);
      CHECK(out.back() == 1);
    });
  }
}

TEST_CASE("softmax of a row that is masked whole is NaN, as in PyTorch") {
  EveryVariant call(R"("op": "softmax", "dtype": "f16", "rows": 2, "cols": 300, "mask_dtype": "f32")");
  call.set("mask", [](int64_t) { return -HUGE_VAL; });
  call.check([](const auto& out) { CHECK(all_are(out, [](double y) { return std::isnan(y); })); });
}

TEST_CASE("a row of zeros, quantized, is zeros with a finite scale") {
  for (const char* quantization : {"per_token", "per_group_128"}) {
    EveryVariant call(format(
        R"("op": "rms_norm", "dtype": "bf16", "rows": 2, "cols": 512, "out_dtype": "e4m3fn", "quantization": "{}")",
        quantization));
    call.tensor("dynamic_scales").tolerance.absolute = 0;  // or a scale of zero would pass
    call.set("x", [](int64_t) { return 0; });
    call.check([](const auto& out) { CHECK(all_are(out, [](double y) { return y == 0; })); });
  }
}

// With x at 1, eps at 0 and a scale of 1, the output is the weight, rounded.
TEST_CASE("quantized outputs round to nearest even and saturate") {
  for (const kj_dtype dtype : {KJ_E4M3FN, KJ_E4M3FNUZ, KJ_I8}) {
    std::vector<std::pair<double, uint8_t>> codes;
    for (int code = 0; code < 256; ++code) {
      const auto byte = static_cast<uint8_t>(code);
      if (const double value = read_element(dtype, &byte); !std::isnan(value) && (value != 0 || code == 0)) {
        codes.emplace_back(value, byte);
      }
    }
    std::sort(codes.begin(), codes.end());
    std::vector<double> given{-1e30, 1e30, HUGE_VAL};
    std::vector<double> wanted{codes.front().first, codes.back().first, codes.back().first};
    for (size_t i = 1; i < codes.size(); ++i) {
      const auto& [low, low_code] = codes[i - 1];
      const double high = codes[i].first;
      given.insert(given.end(),
                   {low, low + (high - low) * 0.49, (low + high) / 2, low + (high - low) * 0.51});
      wanted.insert(wanted.end(), {low, low, low_code % 2 == 0 ? low : high, high});
    }
    given.resize(1024);
    wanted.resize(1024);

    EveryVariant call(format(
        R"("op": "rms_norm", "dtype": "f32", "rows": 1, "cols": 1024, "out_dtype": "{}", "quantization": "static")",
        dtype_name(dtype)));
    call.example.scalars[0].real = 0;
    call.set("x", [](int64_t) { return 1; });
    call.set("static_scale", [](int64_t) { return 1; });
    call.set("weight", [&](int64_t i) { return given[i]; });
    call.check([&](const auto& out) { CHECK(out == wanted); });
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace kjit::test
