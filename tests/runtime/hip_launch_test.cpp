// What the hip back end hands to the runtime library, and what it makes of its errors.
#include <filesystem>

#include "engine.h"
#include "norm/operands.h"
#include "rows/layout.h"

namespace kjit::test {
namespace {

TEST_CASE("a device is known by its arch without the modes") {
  const Target& first = find_device({KJ_BACKEND_HIP, 0}).target();
  CHECK(first.arch == "gfx942");
  CHECK(first.wave_size == 64);
  CHECK(first.gpu == "Test Double");
  CHECK(first.multiprocessors == 304);
  CHECK(find_device({KJ_BACKEND_HIP, 1}).target().wave_size == 32);
  CHECK(driver_version(KJ_BACKEND_HIP) == 6030);
  CHECK_REFUSES(find_device({KJ_BACKEND_HIP, 2}), "there is no hip:2; the indices are 0 to 1");
}

TEST_CASE("a launch has the caller's stream and the packed arguments") {
  Engine engine;
  engine->rms_norm(engine.queue, {fake_address(1), KJ_F16, {5, 4096}, {8192, 1}},
                   {fake_address(2), KJ_F16, {5, 4096}},
                   {.weight = kernjit::Tensor(fake_address(3), KJ_F32, {4096}), .eps = 0.25});
  const HipDouble::Launch& launch = last_launch();
  CHECK(std::string(launch.kernel) == "rms_norm_persistent_f16_4096");
  CHECK(launch.geometry == std::array<unsigned, 6>{5, 1, 1, 256, 1, 1});
  CHECK(launch.stream == engine.queue.stream);

  kj::RowArgs<kj::norm::kRowTensors> args{};
  REQUIRE(launch.args_size == sizeof args);
  std::memcpy(&args, launch.args.data(), sizeof args);
  CHECK(args.tensors[kj::norm::kX].data == fake_address(1));
  CHECK(args.tensors[kj::norm::kX].stride == 8192);
  CHECK(args.tensors[kj::norm::kOut].stride == 4096);
  CHECK(args.tensors[kj::norm::kWeight].data == fake_address(3));
  CHECK(args.tensors[kj::norm::kRstd].data == nullptr);
  CHECK(args.scalar == 0.25F);
  CHECK(args.rows == 5);
}

TEST_CASE("no axis of a grid passes 2^32 threads") {
  const Engine engine;
  const int64_t rows = (int64_t{1} << 23) + 1;
  engine.rms_norm(rows, 4096);
  const auto& geometry = last_launch().geometry;
  CHECK(uint64_t{geometry[0]} * kMaxBlockThreads < uint64_t{1} << 32);
  CHECK(int64_t{geometry[0]} * geometry[1] >= rows);
}

TEST_CASE("a call on another device leaves the thread's own current") {
  Engine engine;
  engine.queue.device.index = 1;
  engine.rms_norm(1, 4096);
  CHECK(last_launch().kernel_device == 1);
  CHECK(last_launch().current_device == 1);
  int current = -1;
  hipGetDevice(&current);
  CHECK(current == 0);

  hipSetDevice(1);
  engine.queue.device.index = KJ_CURRENT_DEVICE;
  engine.rms_norm(1, 4096);
  CHECK(last_launch().kernel_device == 1);
  hipSetDevice(0);
}

TEST_CASE("the driver's and the compiler's failures come back as errors, and the next call works") {
  Engine engine;
  hip_double().compile_status = 6;
  CHECK_CONTAINS(engine.rms_norm(1, 4096), "status 3: rms_norm: hipRTC of ROCm 6 could not compile");
  CHECK_CONTAINS(engine.rms_norm(1, 4096), "the double was told to fail");
  hip_double().compile_status = 0;
  hip_double().load_status = 200;
  CHECK_CONTAINS(engine.rms_norm(1, 4096),
                 "cannot load rms_norm_persistent_bf16_4096 on hip:0: the driver says hipErrorInvalidImage");
  hip_double().load_status = 0;
  hip_double().launch_status = 719;
  CHECK_CONTAINS(engine.rms_norm(1, 4096),
                 "status 4: rms_norm: cannot launch a kernel: the driver says hipErrorLaunchFailure");
  hip_double().launch_status = 0;
  CHECK(engine.rms_norm(1, 4096) == "rms_norm_persistent_bf16_4096");
  CHECK(engine->counters().compile_failures == 2);
  CHECK(engine->counters().launches == 2);
}

TEST_CASE("a replay is timed by events, and gives back every handle, also when its capture fails") {
  Device& gpu = find_device({KJ_BACKEND_HIP, 0});
  bool capturing = false;
  CHECK(gpu.record([&](void* stream) { capturing = gpu.is_capturing(stream); })->run() == 0.25);
  CHECK(capturing);
  CHECK_REFUSES(gpu.record([](void*) { refuse("bad work"); }), "bad work");
  CHECK(hip_double().open_handles == 0);
  CHECK(hip_double().capturing_stream == nullptr);
}

TEST_CASE("no failure of ours is left for the application's hipGetLastError") {
  Engine engine;
  engine.rms_norm(1, 4096);
  hip_double().launch_status = 719;
  CHECK_CONTAINS(engine.rms_norm(1, 4096), "cannot launch");
  hip_double().launch_status = 0;
  CHECK(hipGetLastError() == 0);

  hip_double().load_status = 200;
  CHECK_CONTAINS(engine.rms_norm(1, 2048), "cannot load");
  hip_double().load_status = 0;
  CHECK(hipGetLastError() == 0);

  engine.restart();
  hip_double().refuses_next_load = true;
  CHECK(engine.rms_norm(1, 2048).starts_with("rms_norm_"));
  CHECK_CONTAINS(engine.warnings().at(0), "passing over a cached kernel");
  CHECK(hipGetLastError() == 0);
}

TEST_CASE("only a hipRTC that is known to take it is told to skip its built-in header") {
  const Source source = specialize({.name = "kernel"}, parse_target("gfx942"));
  for (const auto& [suffix, skips] : {std::pair(".6.0.60002", false),
                                      {".6.1.60100", false},
                                      {".6.3.42134", true},
                                      {".6.4.60401", true},
                                      {".7.0.70000", false},
                                      {".6", false},
                                      {"", false}}) {
    // A copy of the double shares the first one's state.
    const TemporaryDirectory directory;
    const std::string path = directory / format("libhiprtc.so{}", suffix);
    std::filesystem::copy_file(HIP_DOUBLE_PATH, path);
    std::filesystem::create_symlink(HIP_DOUBLE_PATH, directory / "libamd_comgr.so");
    hip_double().skipped_builtin_header = !skips;
    CHECK_FALSE(InstalledCompiler(KJ_BACKEND_HIP, path).open().compile(source).code.empty());
    INFO(path);
    CHECK(hip_double().skipped_builtin_header == skips);
  }
}

}  // namespace
}  // namespace kjit::test
