// GroupNorm's hard values, layouts and refusals, on every variant that they can reach.
#include <cmath>
#include <random>

#include "support/variants.h"

namespace kjit::test {
namespace {

std::string group_norm_with(std::string_view members, std::string_view layout) {
  return format(R"("op": "group_norm", "layout": "{}", {})", layout, members);
}

TEST_CASE("a large common offset costs GroupNorm no accuracy" * doctest::test_suite("cases")) {
  for (const char* layout : {"nchw", "nhwc"}) {
    for (const double first : {100.0, 1e4}) {
      EveryVariant call(group_norm_with(
          R"("dtype": "f32", "channels": 4, "groups": 2, "pixels": 16384, "weight_dtype": "none")", layout));
      call.tensor("out").tolerance = {.relative_l2 = 1e-5};
      std::mt19937 random(1);
      std::normal_distribution normal(100.0, 0.01);
      call.set("x", [&](int64_t i) { return i % 32768 == 0 ? first : normal(random); });
      call.check();
    }
  }
}

// Stable Diffusion's groups of 10 and 30 channels, where a vector has pieces of two groups.
TEST_CASE("a constant group gives exactly the bias, and a NaN spoils its own group alone" *
          doctest::test_suite("cases")) {
  for (const auto& [layout, width] : {std::pair("nchw", 10), {"nhwc", 10}, {"nhwc", 30}}) {
    constexpr int64_t kPixels = 328;
    const int64_t length = width * kPixels;
    EveryVariant call(
        group_norm_with(format(R"("dtype": "f16", "channels": {}, "groups": 8, "batch": 2, "pixels": {})",
                               8 * width, kPixels),
                        layout));
    call.set("x", [&](int64_t i) {
      return i == 3 * length ? std::nan("") : 300 - 0.1 * double(i - i % length) / 99;
    });
    call.set("bias", [](int64_t) { return 0.375; });
    call.check([&](const std::vector<double>& out) {
      CHECK(std::count(out.begin(), out.end(), 0.375) == 15 * length);
      CHECK(std::isnan(out[4 * length - 1]));
    });
  }
}

TEST_CASE("groups of 10 and 30 channels keep 16-byte vectors in NHWC" * doctest::test_suite("cases")) {
  for (const int channels : {320, 960}) {
    const Problem wanted = problem(group_norm_with(
        format(R"("dtype": "f16", "channels": {}, "groups": 32, "pixels": 4096)", channels), "nhwc"));
    for (const Choice& choice : wanted.op->choices(wanted, device().target())) {
      CHECK_CONTAINS(instantiation(wanted.op->kernels({wanted, choice}).front(), device().target()),
                     "kVector = 8;");
    }
  }
}

TEST_CASE("a panel's width is of whole vectors, and at most a pixel" * doctest::test_suite("cases")) {
  for (const auto& [channels, groups, width] :
       {std::array{128, 32, 16}, {512, 32, 32}, {320, 32, 64}, {3, 1, 6}}) {
    const Problem wanted = problem(group_norm_with(
        format(R"("dtype": "f16", "channels": {}, "groups": {}, "pixels": 9)", channels, groups), "nhwc"));
    CHECK(std::ranges::find(wanted.op->fields(), "panel_width", &Field::name)->value(wanted, 1) == width);
  }
}

TEST_CASE("one channel to a group, and groups too wide for a block" * doctest::test_suite("cases")) {
  for (const char* members :
       {R"("dtype": "bf16", "channels": 136, "groups": 136, "pixels": 77, "batch": 2)",
        R"("dtype": "f32", "channels": 8196, "groups": 2, "pixels": 5, "add_dtype": "f16")"}) {
    EveryVariant(group_norm_with(members, "nhwc")).check();
  }
}

TEST_CASE("a group of 38 million values is as accurate as a small one" * doctest::test_suite("large")) {
  for (const char* layout : {"nchw", "nhwc"}) {
    EveryVariant call(group_norm_with(
        R"("dtype": "f32", "channels": 4, "groups": 1, "pixels": 9500000, "weight_dtype": "none")", layout));
    call.set("x", [](int64_t i) { return std::fmod(static_cast<double>(i) * 0.6180339887, 1.0); });
    call.check();
  }
}

TEST_CASE("more groups than a line of the grid holds" * doctest::test_suite("large")) {
  EveryVariant(
      group_norm_with(R"("dtype": "f32", "channels": 32, "groups": 32, "pixels": 4, "batch": 60000)", "nchw"))
      .check();
}

TEST_CASE("GroupNorm refuses bad input with the numbers" * doctest::test_suite("cases")) {
  const Op& op = group_norm_op();
  const Problem wanted =
      problem(group_norm_with(R"("dtype": "f32", "channels": 6, "groups": 2, "pixels": 8)", "nchw"));
  const Trial trial(device(), op, example_of(wanted), 0);
  const auto refusal = [&](auto change) {
    Call call = trial.call();
    kj_tensor x = *call.tensors[0];
    call.tensors[0] = &x;
    change(call, x);
    return error_of([&] { runtime().call(op, device().id(), call); });
  };
  CHECK(refusal([](Call& call, kj_tensor&) { call.scalars[1].integer = 4; }) ==
        "groups: 4 does not divide the 6 channels");
  CHECK(refusal([](Call& call, kj_tensor&) { call.scalars[1].integer = 0; }) ==
        "groups: 0 is not from 1 to 2^28");
  CHECK(refusal([](Call&, kj_tensor& x) { x.strides[1] = 9; }) ==
        "x: with shape [1, 6, 8] and strides [48, 9, 1] its images are neither dense NCHW nor dense NHWC");
  CHECK(refusal([](Call&, kj_tensor& x) { x.strides[1] = 1, x.strides[2] = 6; }) ==
        "out: with strides [48, 8, 1] it is nchw, and x is nhwc");
  CHECK_CONTAINS(refusal([](Call& call, kj_tensor&) { call.workspace_size = 100; }),
                 format("needs {} bytes at a multiple of 16, and it has 100", trial.call().workspace_size));
}

}  // namespace
}  // namespace kjit::test
