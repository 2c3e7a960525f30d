// What kernjit costs on the CPU's side: a repeated call, a miss, the cache, and warming. It needs an NVIDIA
// GPU.
#include <algorithm>
#include <cstdio>
#include <kernjit/kernjit.hpp>

#include "backend/cuda/api.h"
#include "backend/gpu/api.h"
#include "backend/shared_library.h"
#include "core/hash.h"
#include "offline/process_pool.h"
#include "offline/trial.h"
#include "offline/warm.h"
#include "ops/registry.h"
#include "runtime/runtime.h"

namespace kjit {
namespace {

constexpr int64_t kWidest = 8192;

template <class Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

// The driver as an engine has it: with the device's context current.
struct BareDriver {
  KJ_GPU_DRIVER_CALLS(KJ_DECLARE_CALL)
  KJ_CUDA_DRIVER_CALLS(KJ_DECLARE_CALL)

  BareDriver() {
    const SharedLibrary library("libcuda.so.1");
    KJ_GPU_DRIVER_CALLS(KJ_BIND_CUDA_CALL)
    KJ_CUDA_DRIVER_CALLS(KJ_BIND_CUDA_CALL)
    void* context = nullptr;
    if (init(0) != 0 || retain_primary(&context, 0) != 0 || push_context(context) != 0) {
      throw std::runtime_error("CUDA did not start");
    }
  }
};

struct KeptLaunch final : LaunchSink {
  void submit(Launch given) override {
    launch = given;
    args.assign(static_cast<const char*>(given.args), given.args_size);
  }
  [[nodiscard]] int multiprocessors() const override { return Target().multiprocessors; }
  Launch launch;
  std::string args;
};

Workload rms_norms(const std::vector<int64_t>& widths) {
  const std::string text = format(
      R"({{"format": 1, "problems": [{{"op": "rms_norm", "dtype": "bf16", "rows": 1, "cols": [{}]}}]}})",
      join(widths));
  return read_workload(JsonNode::parse(text, "widths"), all_ops());
}

std::vector<int64_t> widths_from(int64_t first, size_t count) {
  std::vector<int64_t> widths(count);
  for (int64_t& width : widths) width = std::exchange(first, first + 8);
  return widths;
}

// Calls go through the shared library, as an engine's do. The internals only prepare and compare.
class Bench {
 public:
  Bench() {
    driver_.create_stream(&queue_.stream, gpu::kStreamNonBlocking);
    device_.upload(memory_.get(), std::vector<uint16_t>(3 * kWidest, 0x3F80).data(), 6 * kWidest);
  }

  void cold_and_disk() {
    const kernjit::Runtime cold = public_runtime(KJ_ON_MISS_COMPILE);
    std::printf("first kernel of a process, NVRTC's start included  %8.1f ms\n",
                1e3 * first_calls(cold, {2048}));
    std::printf("cold kernel, compiled and loaded                   %8.1f ms\n",
                1e3 * first_calls(cold, {1536, 2560, 2880, 3584, 5120, 6144, 7168, 7680, 8192}));

    const std::vector<int64_t> widths = widths_from(3000, 15);
    warm_up(cache_.path(), widths, usable_cores());
    const kernjit::Runtime warmed = public_runtime(KJ_ON_MISS_COMPILE);
    std::printf("kernel from disk                                   %8.3f ms\n",
                1e3 * first_calls(warmed, widths));
    if (warmed.counters().compiles != 0) throw std::runtime_error("a warmed kernel was compiled again");
  }

  void background() {
    const kernjit::Runtime runtime = public_runtime(KJ_ON_MISS_BACKGROUND);
    first_calls(runtime, {1000});
    const std::vector<int64_t> widths = widths_from(5000, 9);
    std::printf("first call on a new width, in the background       %8.3f ms\n",
                1e3 * first_calls(runtime, widths));
    if (runtime.counters().generic_launches != widths.size()) {
      throw std::runtime_error("the generic kernel did not serve");
    }
  }

  void repeated_call() {
    constexpr int kBatch = 200;  // too few to fill the driver's queue
    const kernjit::Runtime runtime = public_runtime(KJ_ON_MISS_COMPILE);
    Runtime internals(resolve_settings({.cache_dir = cache_.path().c_str()}), all_ops());
    const Problem problem = rms_norms({4096}).front().smallest;
    const Choice choice = internals.tuning().explain(problem, device_.target()).route.choice;
    KernelHandle kernel = internals.load(device_, {problem, choice}).front();
    const Trial trial(device_, *problem.op, example_of(problem), 0);
    KeptLaunch kept;
    CheckedCall checked(*problem.op, trial.call());
    problem.op->launch(checked, choice, kept);

    const Views views(memory_.get(), 4096);
    kj_rms_norm_args args;
    kj_rms_norm_args_init(&args);
    args.stream = queue_.stream;
    args.x = &views.x;
    args.weight = &views.weight;
    args.out = &views.out;
    int failures = 0;
    const auto batch = [&](auto launch_one) {
      driver_.synchronize();
      return seconds_of([&] {
               for (int i = 0; i < kBatch; ++i) failures |= launch_one();
             }) /
             kBatch;
    };
    std::vector<double> bare;
    std::vector<double> extra;
    for (int round = 0; round < 301; ++round) {
      void* parameter = kept.args.data();
      bare.push_back(batch([&] {
        return driver_.launch(kernel, 1, 1, 1, kept.launch.threads, 1, 1, 0, queue_.stream, &parameter,
                              nullptr);
      }));
      extra.push_back(batch([&] { return kj_rms_norm(runtime.handle(), &args); }) - bare.back());
    }
    driver_.synchronize();
    if (failures != 0) throw std::runtime_error("a launch failed");
    std::printf("bare cuLaunchKernel                                %8.2f us\n", 1e6 * median(bare));
    std::printf("repeated kj_rms_norm, over that                    %8.2f us\n", 1e6 * median(extra));
  }

  void warming() {
    const std::vector<int64_t> widths = widths_from(1024, 160);
    const auto seconds_with = [&](size_t jobs) {
      return seconds_of([&] { warm_up(TemporaryDirectory().path(), widths, jobs); });
    };
    const double one = seconds_with(1);
    const double all = seconds_with(usable_cores());
    std::printf("warming %zu widths: -j1 %.2f s, -j%zu %.2f s         %8.1f times\n", widths.size(), one,
                usable_cores(), all, one / all);
  }

  [[nodiscard]] const Target& target() const { return device_.target(); }

 private:
  struct Views {
    Views(std::byte* memory, int64_t cols)
        : x(memory, KJ_BF16, {1, cols}),
          weight(memory + 2 * kWidest, KJ_BF16, {cols}),
          out(memory + 4 * kWidest, KJ_BF16, {1, cols}) {}
    kernjit::Tensor x, weight, out;
  };

  [[nodiscard]] kernjit::Runtime public_runtime(kj_miss_policy policy) const {
    kernjit::Settings settings;
    settings.cache_dir = cache_.path().c_str();
    settings.on_miss = policy;
    return kernjit::Runtime(settings);
  }

  double first_calls(const kernjit::Runtime& runtime, const std::vector<int64_t>& widths) {
    std::vector<double> samples;
    for (const int64_t cols : widths) {
      const Views views(memory_.get(), cols);
      samples.push_back(
          seconds_of([&] { runtime.rms_norm(queue_, views.x, views.out, {.weight = views.weight}); }));
      runtime.wait();
      driver_.synchronize();
    }
    return median(samples);
  }

  void warm_up(const std::string& directory, const std::vector<int64_t>& widths, size_t jobs) const {
    Runtime runtime(resolve_settings({.cache_dir = directory.c_str()}), all_ops());
    KernelSet wanted;
    wanted.add(rms_norms(widths), runtime.tuning(), target());
    if (!warm(runtime.store(), wanted, jobs, [](size_t, size_t) {}).failures.empty()) {
      throw std::runtime_error("warming failed");
    }
  }

  BareDriver driver_;
  Device& device_ = find_device({KJ_BACKEND_CUDA, 0});
  TemporaryDirectory cache_;
  kernjit::Queue queue_;
  std::shared_ptr<std::byte> memory_ = device_.allocate(6 * kWidest);
};

// The two caches take turns, so that the file system treats them alike.
void cache_scaling() {
  struct Filled {
    explicit Filled(int count) : entries(count) {}
    int entries;
    TemporaryDirectory directory;
    Cache cache{{directory.path()}, {}};
    std::vector<double> hits, writes;
  };
  const std::string compiler = digest("compiler");
  const Binary binary{std::string(6000, 'k'), "", 0};
  const auto source = [](int number) { return Source{.key = digest(std::to_string(number))}; };
  std::array<Filled, 2> caches{Filled(100), Filled(10'000)};
  for (Filled& filled : caches) {
    for (int number = 0; number < filled.entries; ++number) {
      filled.cache.store(source(number), compiler, binary);
    }
  }
  for (int round = 0; round < 99; ++round) {
    for (Filled& filled : caches) {
      bool worked = true;
      filled.hits.push_back(seconds_of([&] {
        worked &= filled.cache.find(source(round), compiler, [](auto&) { return true; }).has_value();
      }));
      filled.writes.push_back(
          seconds_of([&] { worked &= filled.cache.store(source(-1 - round), compiler, binary); }));
      if (!worked) throw std::runtime_error("the cache failed");
    }
  }
  for (const Filled& filled : caches) {
    std::printf("cache of %5d entries: a hit %.0f us, a write %.0f us\n", filled.entries,
                1e6 * median(filled.hits), 1e6 * median(filled.writes));
  }
}

}  // namespace
}  // namespace kjit

int main() try {
  kjit::Bench bench;
  std::printf("%s\n", bench.target().gpu.c_str());
  bench.cold_and_disk();
  bench.background();
  bench.repeated_call();
  bench.warming();
  kjit::cache_scaling();
} catch (const std::exception& error) {
  std::fprintf(stderr, "kernjit-latency: %s\n", error.what());
  return 1;
}
