// Attention's edges and refusals, on every variant that they can reach.
#include "ops/attention/attention.h"

#include <cfloat>
#include <cmath>

#include "ops/expression/expression.h"
#include "support/variants.h"

namespace kjit::test {
namespace {

std::string attention_with(std::string_view members) {
  return format(R"("op": "attention", "dtype": "bf16", {})", members);
}

ExampleTensor& add_tensor(EveryVariant& call, size_t operand, kj_dtype dtype,
                          std::initializer_list<int64_t> shape) {
  return call.example.tensors[operand].emplace(
      ExampleTensor{kj_contiguous(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.begin())});
}

TEST_CASE("attention conforms with lengths 0, 1 and off the tile size" * doctest::test_suite("cases")) {
  for (const char* options : {R"("causal": true, "window": true, "soft_cap": true, "ragged": true)",
                              R"("alibi": true, "sinks": true, "page_size": 16)",
                              R"("mask": "bool", "causal": true, "page_size": 24)"}) {
    for (const uint64_t seed : {1, 2, 3}) {
      EveryVariant(
          attention_with(format(
              R"("width": 40, "value_width": 24, "heads": 6, "kv_heads": 2, "batch": 5, "queries": {}, "keys": 277, {})",
              seed == 1 ? 1 : 35 * seed, options)),
          seed)
          .check();
    }
  }
}

void check_every_kind(std::string_view shape) {
  uint64_t seed = 0;
  for (const char* options : {R"("causal": true)", R"("causal": true, "window": true, "page_size": 16)",
                              R"("mask": "f32", "ragged": true)"}) {
    EveryVariant(attention_with(format("{}, {}", shape, options)), ++seed).check();
  }
}

TEST_CASE("attention conforms where the last round's work tiles are cut" * doctest::test_suite("large")) {
  // With 114 or 132 SMs and two consumers, 144 work tiles leave a last round of a few.
  for (const char* options : {R"("mask": "none")", R"("mask": "bool")"}) {
    EveryVariant(
        attention_with(format(
            R"("head_dim": 16, "heads": 24, "kv_heads": 12, "batch": 3, "seqlen_q": 230, "seqlen_k": 144, {})",
            options)),
        1)
        .check();
  }
}

TEST_CASE("decoding conforms where only the last round's sequences are split" *
          doctest::test_suite("large")) {
  // With 114 or 132 SMs, 144 KV heads leave a last round of a few.
  EveryVariant(
      attention_with(
          R"("head_dim": 128, "heads": 16, "kv_heads": 8, "batch": 18, "seqlen_q": 1, "seqlen_k": 1500)"),
      1)
      .check();
}

TEST_CASE("decoding conforms where a few sequences share the splits" * doctest::test_suite("cases")) {
  for (const uint64_t seed : {1, 2}) {
    EveryVariant(attention_with(R"("head_dim": 64, "heads": 2, "kv_heads": 1, "batch": 2, "seqlen_q": 1,
                                   "seqlen_k": 1100, "page_size": 16)"),
                 seed)
        .check();
  }
}

TEST_CASE("attention conforms where a block takes many work tiles" * doctest::test_suite("large")) {
  check_every_kind(R"("width": 32, "heads": 24, "kv_heads": 8, "batch": 4, "queries": 401, "keys": 523)");
}

TEST_CASE("attention conforms where keys are split many ways" * doctest::test_suite("large")) {
  check_every_kind(R"("width": 128, "heads": 4, "kv_heads": 1, "batch": 5, "queries": 1, "keys": 9001)");
}

TEST_CASE("latent attention conforms in prefill" * doctest::test_suite("large")) {
  check_every_kind(
      R"("width": 192, "value_width": 128, "heads": 2, "batch": 3, "queries": 300, "keys": 333)");
}

TEST_CASE("latent attention conforms at the widest heads" * doctest::test_suite("large")) {
  check_every_kind(
      R"("width": 576, "value_width": 512, "heads": 4, "kv_heads": 1, "batch": 2, "queries": 70, "keys": 333)");
}

TEST_CASE("a row with every key masked gives zeros and a log-sum-exp of -inf" *
          doctest::test_suite("cases")) {
  constexpr int64_t kKeys = 300;
  EveryVariant call(
      attention_with(R"("width": 16, "heads": 1, "batch": 1, "queries": 20, "keys": 300, "mask": "f32")"));
  add_tensor(call, attention::kLse, KJ_F32, {1, 1, 20}).tolerance = {.ulps = 16, .absolute = 1e-4};
  call.set("mask", [](int64_t i) { return i < kKeys ? -HUGE_VAL : i < 2 * kKeys ? -FLT_MAX : 0; });
  call.check(
      [](const std::vector<double>& out) { CHECK(std::count(out.begin(), out.begin() + 32, 0.0) == 16); });
}

TEST_CASE("a NaN in unused slots reaches no output" * doctest::test_suite("cases")) {
  EveryVariant call(
      attention_with(R"("width": 16, "heads": 1, "batch": 2, "queries": 1, "keys": 3, "ragged": true)"));
  call.set("kv_lengths", [](int64_t i) { return static_cast<double>(1 + 2 * i); });
  for (const char* name : {"k", "v"})
    call.set(name, [](int64_t i) { return i >= 16 && i < 48 ? std::nan("") : std::sin(i); });
  call.check([](const std::vector<double>& out) {
    CHECK(all_are(out, [](double value) { return std::isfinite(value); }));
  });
}

TEST_CASE("keys that a batch shares, and no keys at all" * doctest::test_suite("cases")) {
  EveryVariant call(attention_with(R"("width": 16, "heads": 2, "batch": 3, "queries": 20, "keys": 9)"));
  for (const char* name : {"k", "v"}) {
    call.tensor(name).view.strides[0] = 0;
    call.set(name, [](int64_t i) { return std::sin(i % (2 * 9 * 16)); });
  }
  call.check();
  call.tensor("k").view.shape[2] = call.tensor("v").view.shape[2] = 0;
  call.check(
      [](const std::vector<double>& out) { CHECK(all_are(out, [](double value) { return value == 0; })); });
}

TEST_CASE("huge scores give the value of the largest" * doctest::test_suite("cases")) {
  for (const auto& [dtype, deviation] :
       {std::pair("bf16", 5e4), {"bf16", 1e15}, {"f16", 9e3}, {"f32", 5e4}}) {
    EveryVariant call(format(
        R"("op": "attention", "dtype": "{}", "width": 64, "heads": 1, "batch": 1, "queries": 64, "keys": 300)",
        dtype));
    call.tensor("q").deviation = call.tensor("k").deviation = deviation;
    call.check();
  }
}

TEST_CASE("huge scores that are equal share the weight, across tiles and splits" *
          doctest::test_suite("cases")) {
  for (const double size : {3e3, 7e3, 1e4, 1.3e4, 5e4, -5e4}) {
    EveryVariant call(attention_with(R"("width": 8, "heads": 1, "batch": 1, "queries": 20, "keys": 700)"));
    call.set("q", [&](int64_t i) { return i % 8 == 0 ? size * (1 + static_cast<double>(i) / 80) : 0; });
    call.set("k", [&](int64_t) { return std::abs(size); });
    call.check();
  }
}

TEST_CASE("a soft cap of any size costs no accuracy" * doctest::test_suite("cases")) {
  for (const char* dtype : {"f32", "f16", "bf16"}) {
    EveryVariant call(format(
        R"("op": "attention", "dtype": "{}", "width": 16, "heads": 1, "batch": 1, "queries": 20, "keys": 70, "soft_cap": true)",
        dtype));
    for (const double cap : {1e-37, 3.0, 50.0, 1e3, 1e6, 1e38}) {
      INFO(cap);
      call.example.scalars[attention::kCapValue].real = cap;
      call.check();
    }
  }
}

// Runs an expression whose one argument is `size`, and holds it against the reference with `added` as a
// tensor mask.
void check_expression(std::string_view score, std::string_view mask, double size,
                      const std::function<double(int64_t query, int64_t key)>& added) {
  const Op& op = attention_op();
  Trial trial(
      device(), op,
      example_of(problem(attention_with(
                     R"("width": 8, "heads": 1, "batch": 1, "queries": 200, "keys": 200, "mask": "f32")")),
                 0),
      1);
  trial.set_input(attention::kMask, [&](int64_t i) { return added(i / 200, i % 200); });
  Call call = trial.call();
  call.tensors[attention::kMask] = nullptr;
  call.scalars[attention::kExpressionHandle].pointer =
      &add_expression({std::string(score), std::string(mask), "", {"size"}});
  call.scalars[attention::kExpressionArguments].pointer = &size;
  const Solution solution = one_of_each_variant(CheckedCall(op, call).problem).back();
  INFO(score, mask);
  launch(device(), op, call, solution.choice, runtime().load(device(), solution));
  CHECK(trial.judge().failure == "");
}

double shown_if(bool visible) { return visible ? 0 : -HUGE_VAL; }

TEST_CASE("an expression's square root is exact on squares" * doctest::test_suite("cases")) {
  check_expression("", "sqrt(key * key) <= query && sqrt(key * key) >= key", 0,
                   [](int64_t query, int64_t key) { return shown_if(key <= query); });
}

TEST_CASE("an expression's tanh keeps small arguments" * doctest::test_suite("cases")) {
  check_expression("size * tanh(score / size)", "", 1e7, [](int64_t, int64_t) { return 0; });
}

TEST_CASE("in an expression, a / 0 is 0 and a % 0 is a" * doctest::test_suite("cases")) {
  check_expression("score + 1 * query / key * 0.125f", "query % key == 0", 0, [](int64_t query, int64_t key) {
    return key == 0 ? shown_if(query == 0)
                    : shown_if(query % key == 0) + static_cast<double>(std::div(query, key).quot) / 8;
  });
  // On intervals, where && has no short circuit.
  check_expression("", "key / int(size) == 0 && key % int(size) <= query + key_length / batch", 0,
                   [](int64_t query, int64_t key) { return shown_if(key <= query); });
}

// The reference gets the same variant as a tensor mask.
TEST_CASE("an expression gives what its mask would, on every variant" * doctest::test_suite("cases")) {
  const Op& op = attention_op();
  const Problem masked = problem(attention_with(
      R"("width": 16, "heads": 2, "kv_heads": 1, "batch": 2, "queries": 150, "keys": 400, "mask": "f32")"));
  Example example = example_of(masked);
  example.tensors[attention::kMask] =
      ExampleTensor{kj_contiguous(nullptr, KJ_F32, 4, std::array<int64_t, 4>{2, 2, 150, 400}.data())};
  Trial trial(device(), op, example, 1);
  trial.set_input(attention::kMask, [](int64_t i) {
    const int64_t key = i % 400;
    const int64_t block = i / 400 / 150;  // of the batch and the heads
    return key / 130 == (i / 400 % 150 + 250) / 130 ? static_cast<double>(block * (key % 3)) / 4 : -HUGE_VAL;
  });

  Call call = trial.call();
  call.tensors[attention::kMask] = nullptr;
  call.scalars[attention::kExpressionHandle].pointer =
      &add_expression({"score + (2 * batch + head) * (key % 3) * step",
                       "key / int(size) == (query + key_length - query_length) / int(size)",
                       "",
                       {"size", "step"}});
  const std::array arguments{130.0, 0.25};
  call.scalars[attention::kExpressionArguments].pointer = arguments.data();
  for (const Solution& solution : one_of_each_variant(CheckedCall(op, call).problem)) {
    INFO(describe(solution.choice));
    launch(device(), op, call, solution.choice, runtime().load(device(), solution));
    CHECK(trial.judge().failure == "");
  }
}

TEST_CASE("a recorded call is right for any lengths below its maximum" * doctest::test_suite("cases")) {
  const Op& op = attention_op();
  const Problem wanted = problem(attention_with(
      R"("width": 16, "heads": 4, "kv_heads": 1, "batch": 3, "queries": 9, "keys": 640, "causal": true, "page_size": 16)"));
  for (const Solution& solution : one_of_each_variant(wanted)) {
    INFO(describe(solution.choice));
    Trial trial(device(), op, example_of(wanted), 1);
    const Kernels kernels = runtime().load(device(), solution);
    const auto replay = device().record([&](void* stream) {
      Call call = trial.call();
      call.stream = stream;
      launch(device(), op, call, solution.choice, kernels);
    });
    for (const auto& lengths : {std::array{640.0, 640.0, 640.0}, {0, 1, 333}, {0, 0, 0}}) {
      trial.set_input(attention::kSequsedK, [&](int64_t i) { return lengths[i]; });
      replay->run();
      CHECK(trial.judge().failure == "");
    }
  }
}

TEST_CASE("attention refuses bad input with the numbers" * doctest::test_suite("cases")) {
  const Op& op = attention_op();
  const Trial trial(
      device(), op,
      example_of(problem(attention_with(R"("width": 16, "heads": 6, "batch": 1, "queries": 1, "keys": 256)")),
                 0),
      0);
  const auto refusal = [&](auto change) {
    Call call = trial.call();
    kj_tensor k = *call.tensors[attention::kK];
    call.tensors[attention::kK] = call.tensors[attention::kV] = &k;
    change(call, k);
    return error_of([&] { runtime().call(op, device().id(), call); });
  };
  CHECK(refusal([](Call&, kj_tensor& k) { k.shape[1] = 4; }) == "k: its 4 heads do not divide q's 6");
  CHECK(refusal([](Call&, kj_tensor& k) { k.shape[3] = 8; }) == "k: its head_dim 8 is not q's head_dim 16");
  CHECK(refusal([](Call&, kj_tensor& k) { k.shape[3] = 12; }) ==
        "k: its head_dim 12 is not a multiple of 8 from 8 to 576");
  CHECK(refusal([](Call&, kj_tensor& k) { k.dtype = KJ_F16; }) ==
        "k: dtype f16 is not q's dtype bf16 or a narrower float");
  CHECK_CONTAINS(refusal([](Call& call, kj_tensor&) { call.workspace_size = 100; }),
                 format("needs {} bytes at a multiple of 16, and it has 100", trial.call().workspace_size));
  const std::string message = refusal([](Call& call, kj_tensor&) {
    call.scalars[attention::kExpressionHandle].pointer = &add_expression({"", "key <\n  qurey", "", {}});
  });
  CHECK_CONTAINS(message, device().target().backend == KJ_BACKEND_CUDA ? "mask(2)" : "mask:2:");
  CHECK_CONTAINS(message, "qurey");
}

TEST_CASE("attention's workspace does not grow with the lengths" * doctest::test_suite("cases")) {
  const auto size_for = [](int64_t length) {
    return attention_op().workspace_size(
        problem(attention_with(
            format(R"("width": 128, "heads": 32, "batch": 8, "queries": {0}, "keys": {0})", length))),
        device().target());
  };
  CHECK(size_for(1 << 20) == size_for(1024));
  CHECK(size_for(1024) < 9 << 20);
}

}  // namespace
}  // namespace kjit::test
