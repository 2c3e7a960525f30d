// Threads, shutdown and recording against one runtime. The same cases run under ThreadSanitizer.
#include "engine.h"

namespace kjit::test {
namespace {

template <class Body>
void on_threads(int count, Body body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) threads.emplace_back(body, number);
}

TEST_CASE("threads that miss together compile each kernel once") {
  for (const kj_miss_policy policy : {KJ_ON_MISS_COMPILE, KJ_ON_MISS_BACKGROUND}) {
    Engine engine(policy);
    std::atomic<int> failures = 0;
    on_threads(8, [&](int number) {
      for (int call = 0; call < 400; ++call) {
        failures +=
            engine.rms_norm(1 + call, 3000 + 8 * ((call + number) % 20)).starts_with("rms_norm_") ? 0 : 1;
      }
    });
    engine->wait();
    CHECK(failures == 0);
    CHECK(engine->counters().launches == 3200);
    CHECK(engine->counters().compiles == (policy == KJ_ON_MISS_COMPILE ? 20 : 21));
  }
}

TEST_CASE("a slow compile blocks no call to another kernel") {
  Engine engine;
  engine.rms_norm(1, 3072);
  std::jthread slow;
  const Stall stall("4096");
  slow = std::jthread([&] { engine.rms_norm(1, 4096); });
  REQUIRE(eventually([] { return hip_double().stalled_compiles == 1; }));
  CHECK(engine.rms_norm(1, 3072) == "rms_norm_persistent_bf16_3072");
  CHECK(engine.rms_norm(1, 4000) == "rms_norm_persistent_bf16_4000");
  CHECK(hip_double().stalled_compiles == 1);
}

// Its kernels are the GEMM, and those that finish, stage and prepare.
constexpr int kConvKernels = 4;
std::string conv2d(Engine& engine, kj_activation activation = KJ_ACTIVATION_NONE) {
  kernjit::Queue queue = engine.queue;
  queue.workspace = fake_address(8);
  queue.workspace_size = size_t{1} << 30;
  return engine.outcome([&] {
    engine->conv2d(queue, {fake_address(1), KJ_F16, {1, 16, 10, 10}},
                   kernjit::Tensor(fake_address(2), KJ_F16, {16, 16, 3, 3}),
                   {fake_address(3), KJ_F16, {1, 16, 8, 8}}, {.activation = activation});
  });
}

TEST_CASE("a call's kernels compile at the same time, and each only once") {
  Engine engine;
  const int before = hip_double().compiles;
  std::jthread callers;
  {
    const Stall stall("conv2d");
    callers = std::jthread([&] { on_threads(3, [&](int) { conv2d(engine); }); });
    CHECK(eventually([] { return hip_double().stalled_compiles == kConvKernels; }));
  }
  callers.join();
  CHECK(hip_double().compiles == before + kConvKernels);
  CHECK(engine->counters().compiles == kConvKernels);

  // Only the GEMM and the kernel that finishes have the activation.
  engine.restart();
  conv2d(engine, KJ_ACTIVATION_RELU);
  CHECK(hip_double().compiles == before + kConvKernels + 2);
  CHECK(engine->counters().directory_hits == kConvKernels - 2);
  CHECK(engine->counters().memory_hits == 0);
}

TEST_CASE("different calls that miss together count every compile, and overlapping time once") {
  Engine engine;
  const int before = hip_double().compiles;
  const auto start = std::chrono::steady_clock::now();
  std::jthread callers;
  {
    const Stall stall("conv2d");
    callers = std::jthread([&] {
      on_threads(2, [&](int nth) { conv2d(engine, nth == 0 ? KJ_ACTIVATION_NONE : KJ_ACTIVATION_RELU); });
    });
    CHECK(eventually([] { return hip_double().stalled_compiles >= kConvKernels + 2; }));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  callers.join();
  CHECK(engine->counters().compiles == hip_double().compiles - before);
  CHECK(engine->counters().loaded_kernels == kConvKernels + 2);
  CHECK(std::chrono::nanoseconds(engine->counters().compile_nanoseconds) <=
        2 * (std::chrono::steady_clock::now() - start));
}

TEST_CASE("a call whose kernels fail to compile counts one failure, and the next works") {
  Engine engine;
  hip_double().compile_status = 6;
  CHECK_CONTAINS(conv2d(engine), "the double was told to fail");
  hip_double().compile_status = 0;
  CHECK(engine->counters().compile_failures == 1);
  CHECK(conv2d(engine).starts_with("conv2d_"));
  CHECK(engine->counters().compiles == kConvKernels);
}

TEST_CASE("destroying a runtime waits for the compile in flight, and drops those queued") {
  Engine engine(KJ_ON_MISS_BACKGROUND);
  engine->preload(engine.workload("3072"), engine.queue.device);
  const int before = hip_double().compiles;
  std::jthread restarter;
  {
    const Stall stall("_40");
    for (int64_t cols = 4000; cols < 4096; cols += 8) engine.rms_norm(1, cols);
    REQUIRE(eventually([] { return hip_double().stalled_compiles == 1; }));
    restarter = std::jthread([&] { engine.restart(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  }
  restarter.join();
  CHECK(hip_double().compiles == before + 1);
}

TEST_CASE("threads record into one workload") {
  Engine engine;
  const std::string path = engine.directory / "recorded.json";
  engine.settings.record = path.c_str();
  engine.restart();
  on_threads(4, [&](int number) {
    for (int64_t rows = 2 + number; rows < 1000; rows += 4) engine.rms_norm(rows, 4096);
  });
  engine.settings.record = nullptr;
  engine.restart();
  const Workload recorded = read_workloads({path}, all_ops());
  REQUIRE(recorded.size() == 1);
  CHECK(describe(recorded[0]) == "rms_norm dtype=bf16 cols=4096 rows=2..999 weight_dtype=none");
}

TEST_CASE("each thread has its own last error") {
  const Engine engine;
  CHECK_CONTAINS(engine.rms_norm(-1, 8), "negative extent");
  on_threads(1, [&](int) { engine.rms_norm(1, 8, KJ_ROUND_SUM); });
  CHECK_CONTAINS(kj_last_error(), "negative extent");
}

}  // namespace
}  // namespace kjit::test
