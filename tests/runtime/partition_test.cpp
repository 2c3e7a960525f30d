// MIG slices and green contexts, which have fewer SMs and place smaller clusters.
#include "engine.h"
#include "offline/kernel_set.h"

namespace kjit::test {
namespace {

// A whole H100 gives one such row to a cluster of 8.
constexpr int64_t kWide = 32768;

struct CudaEngine : Engine {
  explicit CudaEngine(kj_miss_policy policy = KJ_ON_MISS_COMPILE) : Engine(policy) {
    queue = {{KJ_BACKEND_CUDA, 0}};
  }

  // The blocks in the cluster that a wide row gets.
  int wide_row(kj_options options = 0) const {
    const std::string kernel = rms_norm(1, kWide, options);
    REQUIRE_MESSAGE(kernel.ends_with("_32768"), kernel);
    return last_cuda_launch().cluster;
  }
};

struct MadeCurrent {
  explicit MadeCurrent(CudaDouble::Context& context) { cuCtxPushCurrent_v2(&context); }
  MadeCurrent(const MadeCurrent&) = delete;
  MadeCurrent& operator=(const MadeCurrent&) = delete;
  ~MadeCurrent() {
    CudaDouble::Context* popped = nullptr;
    cuCtxPopCurrent_v2(&popped);
  }
};

TEST_CASE("a MIG slice takes the next rule whose cluster it can place") {
  CudaEngine engine;
  CHECK(engine.wide_row() == 8);
  engine.queue.device.index = 1;
  CHECK(engine.wide_row() <= 4);
  CHECK(find_device(engine.queue.device).target().max_cluster_blocks == 4);

  const auto group_norm = [&] {
    const kernjit::Tensor x(fake_address(1), KJ_F16, {1, 320, 128, 64});
    engine.queue.workspace = fake_address(8);
    engine.queue.workspace_size = size_t{1} << 30;
    engine->group_norm(engine.queue, x, 32, {fake_address(2), KJ_F16, {1, 320, 128, 64}});
    return last_cuda_launch().cluster;
  };
  CHECK(group_norm() <= 4);
  engine.queue.device.index = 0;
  CHECK(group_norm() == 8);
}

TEST_CASE("a green context has its own SMs and clusters, whether it is current or only its stream is given") {
  for (const auto& [placed, expected] : {std::pair(16, 8), {6, 4}, {2, 2}, {1, 1}}) {
    for (const bool is_current : {true, false}) {
      CudaEngine engine;
      CudaDouble::Context green{0, 24, placed};
      std::optional<MadeCurrent> current;
      if (is_current) current.emplace(green);
      engine.queue.stream = is_current ? nullptr : &green;
      const Target& target = find_device(engine.queue.device, engine.queue.stream).target();
      CHECK(target.multiprocessors == 24);
      CHECK(target.max_cluster_blocks == expected);
      CHECK(engine.wide_row() <= expected);

      const kernjit::Tensor q(fake_address(1), KJ_BF16, {4, 32, 4096, 128});
      engine.queue.workspace = fake_address(8);
      engine.queue.workspace_size = size_t{1} << 30;
      engine->attention(engine.queue, q, q, q, {fake_address(2), KJ_BF16, {4, 32, 4096, 128}});
      CHECK(last_cuda_launch().blocks == 24);  // persistent: a block for each SM
    }
  }
  CHECK(find_device({KJ_BACKEND_CUDA, 0}).target().multiprocessors == CudaDouble::kWholeMultiprocessors);
}

TEST_CASE("the worker loads for a green context without making it current") {
  CudaEngine engine(KJ_ON_MISS_BACKGROUND);
  CudaDouble::Context green{0, 16, 8};
  const MadeCurrent current(green);
  engine.rms_norm(1, 3072);
  engine->wait();
  CHECK(engine.rms_norm(1, 4096).ends_with("_generic"));
  engine->wait();
  CHECK(engine.rms_norm(1, 4096).ends_with("_4096"));
  CHECK(cuda_double().green_contexts_shared == 0);
}

TEST_CASE("what was preloaded for the whole GPU serves a green context after a freeze") {
  CudaEngine engine;
  engine->preload(engine.workload("32768"), engine.queue.device);
  engine->freeze();
  const int before = cuda_loads_on_this_thread();
  CudaDouble::Context large{0, 64, 8};
  engine.queue.stream = &large;
  CHECK(engine.wide_row() == 8);
  CudaDouble::Context small{0, 2, 1};
  engine.queue.stream = &small;
  CHECK(engine.rms_norm(1, kWide).starts_with("rms_norm_"));
  engine->wait();
  CHECK(engine.wide_row() == 1);
  CHECK(cuda_loads_on_this_thread() == before);
}

TEST_CASE("a cache that was warmed with no GPU serves every partition under never") {
  CudaEngine engine(KJ_ON_MISS_NEVER);
  const std::string path = engine.directory / "wide.json";
  replace_file(path, R"({"format": 1, "problems": [{"op": "rms_norm", "dtype": "bf16", "weight_dtype": "none",
                         "cols": 32768, "batch_invariant": [false, true]}]})");
  Runtime warming(resolve_settings(engine.settings), all_ops());
  KernelSet wanted;
  wanted.add(read_workloads({path}, all_ops()), warming.tuning(), parse_target("sm_90"));
  for (const WantedKernel& kernel : wanted.kernels()) {
    warming.store().obtain(specialize(kernel.spec, kernel.target), /*may_compile=*/true);
  }

  for (const int placed : {8, 4, 2, 1}) {
    CudaDouble::Context green{0, 16, placed};
    const MadeCurrent current(green);
    engine->preload(path, engine.queue.device);
    CHECK(engine.wide_row() <= placed);
    CHECK(engine.wide_row(KJ_BATCH_INVARIANT) <= placed);
  }
  CHECK(engine->counters().compiles == 0);
  CHECK(engine->counters().generic_launches == 0);
}

}  // namespace
}  // namespace kjit::test
