// What a call does when its kernel is not loaded, under each policy and after a freeze.
#include "engine.h"

namespace kjit::test {
namespace {

constexpr std::string_view kGeneric = "rms_norm_looped_bf16_generic";

TEST_CASE("compile: a second runtime compiles nothing") {
  Engine engine;
  CHECK(engine.rms_norm(4, 4096) == "rms_norm_persistent_bf16_4096");
  CHECK(engine->counters().compiles == 1);
  CHECK(engine->counters().compile_nanoseconds > 0);
  engine.restart();
  CHECK(engine.rms_norm(9, 4096) == "rms_norm_persistent_bf16_4096");
  CHECK(engine->counters().compiles == 0);
  CHECK(engine->counters().directory_hits == 1);
}

TEST_CASE("background: the generic kernel serves, and the caller neither compiles nor loads") {
  Engine engine(KJ_ON_MISS_BACKGROUND);
  CHECK(engine.rms_norm(1, 3072) == "rms_norm_persistent_bf16_3072");  // with no generic kernel yet, it waits
  engine->wait();
  const int before = compiles_and_loads_on_this_thread();
  {
    const Stall stall("4096");
    CHECK(engine.rms_norm(1, 4096) == kGeneric);
    REQUIRE(eventually([] { return hip_double().stalled_compiles == 1; }));
    CHECK(engine.rms_norm(2, 4096) == kGeneric);
    CHECK(engine.rms_norm(1, 3072) == "rms_norm_persistent_bf16_3072");
  }
  engine->wait();
  CHECK(engine.rms_norm(1, 4096) == "rms_norm_persistent_bf16_4096");
  CHECK(compiles_and_loads_on_this_thread() == before);
  CHECK(engine->counters().generic_launches == 2);
  CHECK(engine->counters().compiles == 3);
}

TEST_CASE("background: a capture and a batch-invariant call wait for their own kernel") {
  Engine engine(KJ_ON_MISS_BACKGROUND);
  engine->preload(engine.workload("3072"), engine.queue.device);
  hip_double().capturing_stream = engine.queue.stream;
  CHECK(engine.rms_norm(1, 4096) == "rms_norm_persistent_bf16_4096");
  hip_double().capturing_stream = nullptr;
  CHECK(engine.rms_norm(1, 4000, KJ_BATCH_INVARIANT) == "rms_norm_persistent_bf16_4000");
  CHECK(engine->counters().generic_launches == 0);
}

TEST_CASE("background: a failed compile leaves the generic kernel, with one warning") {
  Engine engine(KJ_ON_MISS_BACKGROUND);
  engine->preload(engine.workload("3072"), engine.queue.device);
  hip_double().compile_status = 6;
  for (int call = 0; call < 3; ++call) {
    CHECK(engine.rms_norm(1, 4096) == kGeneric);
    engine->wait();
  }
  hip_double().compile_status = 0;
  REQUIRE(engine.warnings().size() == 1);
  CHECK_CONTAINS(engine.warnings()[0], "the double was told to fail");
}

TEST_CASE("never: the cached kernel, else the generic one, else what to warm") {
  Engine engine(KJ_ON_MISS_NEVER);
  const std::string error = engine.rms_norm(1, 4096);
  CHECK_CONTAINS(error, "status 5");
  CHECK_CONTAINS(error, R"("cols":4096)");
  CHECK_CONTAINS(error, "kernjit warm --target gfx942");

  engine.settings.on_miss = KJ_ON_MISS_COMPILE;
  engine.restart();
  engine->preload(engine.workload("4096"), engine.queue.device);
  engine.settings.on_miss = KJ_ON_MISS_NEVER;
  engine.restart();
  CHECK(engine.rms_norm(1, 4096) == "rms_norm_persistent_bf16_4096");
  CHECK(engine.rms_norm(1, 4000) == kGeneric);
  CHECK_CONTAINS(engine.rms_norm(1, 4000, KJ_BATCH_INVARIANT), "status 5");
  CHECK(engine->counters().compiles == 0);
}

TEST_CASE("after a preload and a freeze, no call compiles or loads on its own thread") {
  Engine engine;
  engine->preload(engine.workload("1536, 4096"), engine.queue.device);
  engine->freeze();
  const int before = compiles_and_loads_on_this_thread();
  for (int64_t rows = 1; rows < 100'000; rows += rows / 2 + 1) {
    CHECK_CONTAINS(engine.rms_norm(rows, 1536), "_bf16_1536");
  }
  CHECK(engine.rms_norm(1, 4000) == kGeneric);
  CHECK_CONTAINS(engine.rms_norm(1, 4000, KJ_BATCH_INVARIANT), "the runtime is frozen");
  engine->wait();
  CHECK(engine.rms_norm(1, 4000) == "rms_norm_persistent_bf16_4000");
  CHECK(compiles_and_loads_on_this_thread() == before);
}

TEST_CASE("a cached kernel that the driver refuses is a miss") {
  Engine engine;
  engine.rms_norm(1, 4096);
  engine.queue.device.index = 1;
  hip_double().refuses_next_load = true;
  CHECK_CONTAINS(engine.rms_norm(1, 4096),
                 "hipErrorInvalidImage");  // fresh from the compiler, there is no other to try
  engine.restart();
  hip_double().refuses_next_load = true;
  CHECK(engine.rms_norm(1, 4096) == "rms_norm_persistent_bf16_4096");
  CHECK(engine->counters().compiles == 1);
}

TEST_CASE("past the cap on kernels the generic one serves") {
  Engine engine;
  engine.settings.max_kernels = 4;
  engine.restart();
  for (int64_t cols = 3000; cols < 4000; cols += 8) engine.rms_norm(1, cols);
  CHECK(engine.rms_norm(1, 3000) == "rms_norm_persistent_bf16_3000");
  CHECK(engine.rms_norm(1, 3992) == kGeneric);
  CHECK(engine->counters().loaded_kernels <= 5);
  CHECK(engine.warnings().size() == 1);
}

TEST_CASE("a recording has the problems past the cap, which still take no kernel") {
  Engine engine;
  const std::string path = engine.directory / "recorded.json";
  engine.settings.record = path.c_str();
  engine.settings.max_kernels = 2;
  engine.restart();
  for (int64_t cols = 3000; cols < 3080; cols += 8) engine.rms_norm(3, cols);
  CHECK(engine.rms_norm(900, 3072) == kGeneric);
  CHECK(engine->counters().loaded_kernels == 2);
  const Workload recorded = read_workloads({path}, all_ops());
  REQUIRE(recorded.size() == 10);
  CHECK(describe(recorded.back()) == "rms_norm dtype=bf16 cols=3072 rows=3..900 weight_dtype=none");
}

}  // namespace
}  // namespace kjit::test
