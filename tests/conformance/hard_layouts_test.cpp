// Shapes and strides that have broken kernels like these, on every variant that they can reach.
#include <sys/mman.h>

#include <cmath>

#include "core/tensor.h"
#include "support/variants.h"

namespace kjit::test {
namespace {

// On the host, pages that are never touched cost nothing.
std::shared_ptr<std::byte> allocate_sparse(size_t bytes) {
  if (device().target().backend != KJ_BACKEND_HOST) return device().allocate(bytes);
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  return {static_cast<std::byte*>(memory), [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

// Normalizes in place, and expects the chosen rows, which start as -3s, to end as -1s.
void check_far_rows(int64_t rows, int64_t cols, int64_t stride, const std::vector<int64_t>& chosen) {
  const std::shared_ptr<std::byte> memory = allocate_sparse(2 * ((rows - 1) * stride + cols));
  const kj_tensor view{memory.get(), KJ_BF16, 2, {rows, cols}, {stride, 1}};
  const Call call{{&view, &view}};
  for (const Solution& solution : one_of_each_variant(CheckedCall(rms_norm_op(), call).problem)) {
    INFO(describe(solution.choice));
    std::vector<uint16_t> values(cols, 0xC040);
    for (const int64_t row : chosen) {
      device().upload(memory.get() + 2 * row * stride, values.data(), 2 * cols);
    }
    launch(device(), rms_norm_op(), call, solution.choice, runtime().load(device(), solution));
    for (const int64_t row : chosen) {
      device().download(values.data(), memory.get() + 2 * row * stride, 2 * cols);
      CHECK(std::count(values.begin(), values.end(), 0xBF80) == cols);
    }
  }
}

TEST_CASE("rows 2^30 elements apart do not wrap" * doctest::test_suite("cases")) {
  check_far_rows(5, 128, int64_t{1} << 30, {0, 1, 2, 3, 4});
}

TEST_CASE("2^24 + 16 rows of 256 do not wrap" * doctest::test_suite("large")) {
  constexpr int64_t kRows = (int64_t{1} << 24) + 16;
  check_far_rows(kRows, 256, 256, {0, 1, (1 << 21) - 1, 1 << 21, (1 << 23) + 1, 1 << 24, kRows - 1});
}

TEST_CASE("a row of 38 million values is as accurate as a short one" * doctest::test_suite("large")) {
  EveryVariant call(
      R"("op": "layer_norm", "dtype": "f32", "rows": 1, "cols": 38000000, "weight_dtype": "none")");
  call.set("x", [](int64_t i) { return std::fmod(static_cast<double>(i) * 0.6180339887, 1.0); });
  call.check();
}

TEST_CASE("each tensor in turn may start at element 1" * doctest::test_suite("cases")) {
  for (const char* name : {"x", "weight", "out"}) {
    EveryVariant call(R"("op": "rms_norm", "dtype": "bf16", "rows": 4, "cols": 4096)");
    call.tensor(name).misalignment = 2;
    call.check();
  }
}

TEST_CASE("heads of a fused QKV buffer, in place, leave the gaps untouched" * doctest::test_suite("cases")) {
  EveryVariant call(R"("op": "rms_norm", "dtype": "bf16", "rows": 32, "cols": 128)");
  call.tensor("x").view = call.tensor("out").view = {nullptr, KJ_BF16, 3, {2, 16, 128}, {4096, 128, 1}};
  call.tensor("out").in_place = true;
  call.check();
}

TEST_CASE("no grid or shared-memory limit shows" * doctest::test_suite("cases")) {
  for (const int cols : {1, 7, 129, 4097, 16384}) {
    EveryVariant(format(R"("op": "layer_norm", "dtype": "f32", "rows": 3, "cols": {})", cols)).check();
  }
  const Problem tall = problem(R"("op": "rms_norm", "dtype": "f32", "rows": 65536, "cols": 32)");
  Example example = example_of(tall);
  for (const char* name : {"x", "out"}) {
    example.tensors[operand(*tall.op, name)].value().view = {nullptr, KJ_F32, 3, {65536, 1, 32}, {32, 32, 1}};
  }
  Trial trial(device(), *tall.op, example, 0);
  runtime().call(*tall.op, device().id(), trial.call());
  CHECK(trial.judge().failure == "");
}

TEST_CASE("a batch-invariant row has the same bits in any batch and at any address" *
          doctest::test_suite("cases")) {
  for (const char* op : {"rms_norm", "layer_norm", "softmax"}) {
    for (const int cols : {1536, 1001}) {
      std::vector<double> alone;
      for (const auto& [rows, misalignment] :
           {std::pair(1, 0), {3, 4}, {device().target().backend == KJ_BACKEND_HOST ? 40 : 2100, 0}}) {
        const Problem wanted =
            problem(format(R"("op": "{}", "dtype": "f32", "rows": {}, "cols": {}, "batch_invariant": true)",
                           op, rows, cols));
        Example example = example_of(wanted);
        example.tensors[0].value().misalignment = misalignment;
        Trial trial(device(), *wanted.op, example, 0);
        for (size_t input = 0; input < kMaxOperands; ++input) {
          if (!example.tensors[input] || wanted.op->operands()[input].access == Operand::Access::write) {
            continue;
          }
          trial.set_input(input, [&](int64_t i) { return std::sin(static_cast<double>(i % cols)); });
        }
        runtime().call(*wanted.op, device().id(), trial.call());
        REQUIRE(trial.judge().failure == "");
        const std::vector<double>& out = trial.result(operand(*wanted.op, "out"));
        if (alone.empty()) alone = out;
        CHECK(std::equal(alone.begin(), alone.end(), out.end() - cols));
      }
    }
  }
}

TEST_CASE("the parameters' gradients over no rows are zeros" * doctest::test_suite("cases")) {
  std::array<float, 8> values{1, 2, 3, 4, 5, 6, 7, 8};
  const std::shared_ptr<std::byte> memory = device().allocate(sizeof values);
  device().upload(memory.get(), values.data(), sizeof values);
  const Op& op = rms_norm_backward_op();
  const kj_tensor rows{nullptr, KJ_F32, 2, {0, 8}, {8, 1}};
  const kj_tensor rstd{nullptr, KJ_F32, 1, {0}, {1}};
  const kj_tensor gradient{memory.get(), KJ_F32, 1, {8}, {1}};
  const std::shared_ptr<std::byte> workspace = device().allocate(sizeof values);
  Call call{{&rows, &rows, &rows}, {}, 0, nullptr, workspace.get(), sizeof values};
  call.tensors[operand(op, "rstd")] = &rstd;
  call.tensors[operand(op, "grad_weight")] = &gradient;
  runtime().call(op, device().id(), call);
  device().download(values.data(), memory.get(), sizeof values);
  CHECK(values == std::array<float, 8>{});
}

}  // namespace
}  // namespace kjit::test
