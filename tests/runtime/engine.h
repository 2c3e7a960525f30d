// A program that embeds kernjit through its public interface, on the drivers' doubles and a cache of its own.
#pragma once

#include <kernjit/kernjit.hpp>
#include <mutex>

#include "cuda_double.h"
#include "hip_double.h"
#include "support/support.h"

namespace kjit::test {

// No kernel runs, so the addresses need no memory behind them.
inline void* fake_address(uintptr_t number) { return std::bit_cast<void*>(number << 40); }

template <class Condition>
bool eventually(Condition condition) {
  for (int waited = 0; waited < 20'000 && !condition(); ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return condition();
}

// Holds up the compiles of kernels with `text` in their name, for its lifetime.
struct Stall {
  explicit Stall(const char* text) { hip_double().stalled_text = text; }
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall() { hip_double().stalled_text = nullptr; }
};

class Engine {
 public:
  explicit Engine(kj_miss_policy policy = KJ_ON_MISS_COMPILE) {
    settings.cache_dir = cache_.c_str();
    settings.hiprtc = HIP_DOUBLE_PATH;
    settings.nvrtc = CUDA_DOUBLE_PATH;
    settings.on_miss = policy;
    settings.log_context = this;
    settings.log = [](void* context, kj_log_level, const char* message) {
      auto& engine = *static_cast<Engine*>(context);
      const std::scoped_lock lock(engine.mutex_);
      engine.warnings_.emplace_back(message);
    };
    restart();
  }

  // As a new process would, with `settings` and the same disk.
  void restart() {
    runtime_.reset();
    runtime_ = std::make_unique<kernjit::Runtime>(settings);
  }
  kernjit::Runtime* operator->() { return runtime_.get(); }

  // The name of the kernel that was launched, or the error's message.
  std::string rms_norm(int64_t rows, int64_t cols, kj_options options = 0) const {
    return outcome([&] {
      runtime_->rms_norm(queue, {fake_address(1), KJ_BF16, {rows, cols}},
                         {fake_address(2), KJ_BF16, {rows, cols}}, {.options = options});
    });
  }

  template <class Body>
  std::string outcome(Body body) const {
    try {
      body();
    } catch (const kernjit::Error& error) {
      return format("status {}: {}", error.status(), error.what());
    }
    return queue.device.backend == KJ_BACKEND_CUDA ? last_cuda_launch().kernel : last_launch().kernel;
  }

  // A workload of the calls that rms_norm makes.
  [[nodiscard]] std::string workload(std::string_view widths) const {
    std::string path = directory / "workload.json";
    replace_file(
        path,
        format(
            R"({{"format": 1, "problems": [{{"op": "rms_norm", "dtype": "bf16", "weight_dtype": "none", "cols": [{}]}}]}})",
            widths));
    return path;
  }

  std::vector<std::string> warnings() {
    const std::scoped_lock lock(mutex_);
    return warnings_;
  }

  TemporaryDirectory directory;
  kernjit::Settings settings;
  kernjit::Queue queue{{KJ_BACKEND_HIP, 0}, fake_address(9)};

 private:
  std::string cache_ = directory / "cache";
  std::mutex mutex_;
  std::vector<std::string> warnings_;
  std::unique_ptr<kernjit::Runtime> runtime_;
};

}  // namespace kjit::test
