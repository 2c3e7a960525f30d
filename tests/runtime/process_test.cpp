// What happens once in a process: opening a driver, and exit. Each case runs in a child, and this program's
// own process opens no driver.
#include <sys/wait.h>
#include <unistd.h>

#include "engine.h"

namespace kjit::test {
namespace {

// What `body` returns in a child process, once that has gone through exit with status 0.
template <class Body>
std::string in_child(Body body) {
  const TemporaryDirectory directory;
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    setenv("TMPDIR", directory.path().c_str(), 1);
    replace_file(directory / "result", body());
    std::exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  REQUIRE(status == 0);
  return read_file(directory / "result", SIZE_MAX);
}

std::string default_device() {
  std::string name;
  const std::string error = error_of([&] { name = find_device({KJ_BACKEND_DEFAULT, 0}).name(); });
  return name.empty() ? error : name;
}

std::string default_device_with_cuda(int init_status, int version) {
  return in_child([&] {
    cuda_double().init_status = init_status;
    cuda_double().version = version;
    hip_double().count_status = 100;
    return default_device();
  });
}

std::string default_device_with_hip(int count_status, int release) {
  return in_child([&] {
    cuda_double().init_status = 100;
    hip_double().count_status = count_status;
    hip_double().release = release;
    const std::string found = default_device();
    return hipGetLastError() == 0 ? found : "an error was left behind";
  });
}

TEST_CASE("a driver that is too old is an error with both versions, and not the host") {
  CHECK_CONTAINS(default_device_with_cuda(0, 11080),
                 "it supports CUDA 11.8, and kernjit needs CUDA 12.0 (driver 525)");
  CHECK_CONTAINS(default_device_with_hip(0, 50731921), "is of ROCm 5.7, and kernjit needs ROCm 6.0");
  CHECK(default_device_with_cuda(0, 12000) == "cuda:0");
  CHECK(default_device_with_hip(0, 60032830) == "hip:0");
}

TEST_CASE("so is a driver that does not start") {
  CHECK_CONTAINS(default_device_with_cuda(803, 12080), "the cuda driver is installed, but cannot be used");
  CHECK_CONTAINS(default_device_with_cuda(3, 12080), "forked");
  CHECK_CONTAINS(default_device_with_hip(35, 60342134), "the hip driver is installed, but cannot be used");
}

TEST_CASE("the host is the default where no device pointer can exist") {
  CHECK(default_device_with_cuda(100, 12080) == "host:0");
  CHECK(default_device_with_cuda(100, 11080) == "host:0");
  CHECK(default_device_with_cuda(34, 0) == "host:0");  // the toolkit's stub
  CHECK(default_device_with_hip(100, 50731921) == "host:0");
}

TEST_CASE("a compiler that is too old, or newer than the driver, is an error with both versions") {
  const auto call_with_nvrtc = [](int version) {
    return in_child([&] {
      cuda_double().nvrtc_version = version;
      Engine engine;
      engine.queue = {{KJ_BACKEND_CUDA, 0}};
      return engine.rms_norm(1, 4096);
    });
  };
  CHECK_CONTAINS(call_with_nvrtc(12000), "is NVRTC 12.0, and kernjit needs NVRTC 12.1 or later");
  CHECK_CONTAINS(call_with_nvrtc(13000),
                 "NVRTC 13.0, which needs a driver of release 13 or later, and this one is 12.8");
  CHECK(call_with_nvrtc(12010).ends_with("_4096"));
}

TEST_CASE("a MIG slice whose driver cannot be asked takes no cluster") {
  CHECK(in_child([] {
          cuda_double().compiles_ptx = false;
          Engine engine;
          engine.queue = {{KJ_BACKEND_CUDA, 1}};
          const std::string kernel = engine.rms_norm(1, 32768);
          return kernel.ends_with("_32768") ? std::to_string(last_cuda_launch().cluster) : kernel;
        }) == "1");
}

// In place of a vendor's exit handler: no call may be inside the library from here on.
void tear_down_vendor() {
  for (int look = 0; look < 100; ++look) {
    if (hip_double().calls_in_flight != 0) _exit(1);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST_CASE("exit waits for other threads' compiles, loads and launches, and lets none begin") {
  for (const bool from_main_thread : {true, false}) {
    for (const int64_t step : {0, 8}) {
      CHECK(in_child([&] {
              static Engine engine;  // destroyed by exit, like a program's own
              std::atexit(tear_down_vendor);
              engine.rms_norm(1, 3000);
              hip_double().delay_milliseconds = 30;
              // Through C, since exit destroys the C++ wrapper, which only the program could guard.
              std::thread([step, runtime = engine->handle(), queue = engine.queue] {
                for (int64_t cols = 3000;; cols += step) {
                  const kernjit::Tensor x{fake_address(1), KJ_BF16, {1, cols}};
                  const kernjit::Tensor out{fake_address(2), KJ_BF16, {1, cols}};
                  const kj_rms_norm_args args = kernjit::detail::rms_norm_args(queue, x, out, {});
                  kj_rms_norm(runtime, &args);
                }
              }).detach();
              eventually([] { return hip_double().calls_in_flight != 0; });
              if (from_main_thread) return "clean";
              replace_file(environment("TMPDIR") + "/result", "clean");
              std::thread([] { std::exit(0); }).join();
              return "still running";
            }) == "clean");
    }
  }
}

TEST_CASE("an exit handler may call, and may join a thread that is calling") {
  CHECK(in_child([] {
          static Engine engine;
          static std::atomic<bool> stopping = false;
          engine.rms_norm(1, 3000);
          static std::thread serving([] {
            while (!stopping) {
              if (!engine.rms_norm(1, 3000).ends_with("_3000")) _exit(1);
            }
          });
          std::atexit([] {
            if (!engine.rms_norm(1, 4096).ends_with("_4096")) _exit(2);
            stopping = true;
            serving.join();
          });
          return "clean";
        }) == "clean");
}

}  // namespace
}  // namespace kjit::test
