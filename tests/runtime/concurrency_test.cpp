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
