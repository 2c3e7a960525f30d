// Once its kernels are loaded, traffic of any sizes allocates nothing. This file replaces operator new, so
// sanitized builds leave it out.
#include "engine.h"

namespace {
thread_local size_t heap_allocations = 0;
}

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++heap_allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace kjit::test {
namespace {

using kernjit::Tensor;

// Returns the kernels that the sweep loaded.
template <class CallWith>
uint64_t sweep_twice(CallWith call_with) {
  Engine engine;
  engine.queue.workspace = fake_address(8);
  engine.queue.workspace_size = size_t{1} << 30;
  const int device_allocations = hip_double().allocations;
  size_t before = heap_allocations;
  for (int64_t size = 1; size <= 100'000; ++size) call_with(engine, size);
  CHECK(heap_allocations > before);

  before = heap_allocations;
  for (int64_t size = 100'000; size >= 1; --size) call_with(engine, size);
  const size_t after = heap_allocations;
  CHECK(after == before);
  CHECK(hip_double().allocations == device_allocations);
  CHECK(engine->counters().generic_launches == 0);
  return engine->counters().loaded_kernels;
}

TEST_CASE("a norm's rows sweep from 1 to 100,000") {
  CHECK(sweep_twice([](Engine& engine, int64_t rows) {
          const Tensor x(fake_address(1), KJ_BF16, {rows, 1536});
          const Tensor weight(fake_address(2), KJ_BF16, {1536});
          const Tensor residual(fake_address(3), KJ_BF16, {rows, 1536});
          const Tensor rstd(fake_address(4), KJ_F32, {rows});
          engine->layer_norm(engine.queue, x, x,
                             {.weight = weight, .residual = residual, .residual_out = residual});
          engine->rms_norm_backward(engine.queue, x, residual, rstd, x, {.grad_weight = weight});
        }) <= 6);
}

TEST_CASE("softmax's columns sweep from 1 to 100,000") {
  CHECK(sweep_twice([](Engine& engine, int64_t cols) {
          const Tensor x(fake_address(1), KJ_BF16, {32, cols});
          engine->softmax(engine.queue, x, x);
        }) <= 48);
}

TEST_CASE("a template's tokens sweep from 1 to 100,000, in strided views and with a tensor left out") {
  const kj_template* rotary =
      kernjit::load_template(KERNJIT_TEST_FIXTURES "/../../examples/rotary/rotary.json");
  CHECK(sweep_twice([&](Engine& engine, int64_t tokens) {
          kj_tensor q = Tensor(fake_address(1), KJ_BF16, {2, tokens, 4, 64});
          q.strides[0] += 1024;
          const Tensor positions(fake_address(2), KJ_I64, {2, tokens});
          engine->run_template(engine.queue, rotary, {q, kj_tensor{}, positions}, {1e4});
          REQUIRE(engine->template_workspace_size(engine.queue, rotary, {q, kj_tensor{}, positions}, {1e4}) ==
                  0);
        }) == 1);
}

}  // namespace
}  // namespace kjit::test
