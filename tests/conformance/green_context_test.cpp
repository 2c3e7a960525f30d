// Real green contexts: a few SMs of the GPU, which may place only small clusters.
#include "backend/cuda/api.h"
#include "backend/shared_library.h"
#include "support/support.h"

namespace kjit::test {
namespace {

TEST_SUITE_BEGIN("cuda");

template <class... Args>
void call_driver(const char* name, Args... args) {
  int (*function)(Args...) = nullptr;
  SharedLibrary("libcuda.so.1").bind(function, name);
  INFO(std::string(name));
  REQUIRE(function(args...) == 0);
}

struct GreenContext {
  GreenContext(unsigned multiprocessors, unsigned split_flags) {
    alignas(8) cuda::SmResource whole{};
    unsigned groups = 1;
    void* description = nullptr;
    const int index = device().id().index;
    call_driver("cuDeviceGetDevResource", index, &whole, cuda::kResourceSm);
    call_driver("cuDevSmResourceSplitByCount", &part, &groups, &whole, static_cast<void*>(nullptr),
                split_flags, multiprocessors);
    call_driver("cuDevResourceGenerateDesc", &description, &part, 1U);
    call_driver("cuGreenCtxCreate", &green, description, index, /*CU_GREEN_CTX_DEFAULT_STREAM*/ 1U);
    call_driver("cuCtxFromGreenCtx", &context, green);
    call_driver("cuGreenCtxStreamCreate", &stream, green, /*CU_STREAM_NON_BLOCKING*/ 1U, 0);
  }
  GreenContext(const GreenContext&) = delete;
  GreenContext& operator=(const GreenContext&) = delete;
  ~GreenContext() {
    call_driver("cuStreamDestroy_v2", stream);
    call_driver("cuGreenCtxDestroy", green);
  }

  alignas(8) cuda::SmResource part{};
  void* green = nullptr;
  void* context = nullptr;
  void* stream = nullptr;
};

void run_in(const GreenContext& green, bool make_current, const Problem& wanted) {
  INFO(describe(wanted), make_current ? ", current" : ", by its stream");
  Trial trial(device(), *wanted.op, example_of(wanted), 0);
  Call call = trial.call();
  call.stream = make_current ? nullptr : green.stream;
  const kj_device id = device().id();
  if (make_current) call_driver("cuCtxPushCurrent_v2", green.context);
  const Target target = find_device(id, call.stream).target();
  CHECK(error_of([&] { runtime().call(*wanted.op, id, call); }) == "no error");
  call_driver("cuStreamSynchronize", call.stream);
  void* popped = nullptr;
  if (make_current) call_driver("cuCtxPopCurrent_v2", &popped);

  INFO(target.multiprocessors, " SMs, clusters of ", target.max_cluster_blocks);
  CHECK(target.multiprocessors == static_cast<int>(green.part.multiprocessors));
  // No clusters at all would also launch, but would mean that the driver was not asked in the right way.
  if (target.has_clusters()) CHECK(target.max_cluster_blocks >= 2);
  CHECK(trial.judge().failure == "");
}

TEST_CASE("calls in a green context launch and conform, with its count of SMs") {
  if (driver_version(KJ_BACKEND_CUDA) < 12050) skip("a green context's streams need CUDA 12.5");
  constexpr unsigned kIgnoreCoscheduling = 1;
  for (const auto& [multiprocessors, flags] :
       {std::pair(16U, 0U), {4U, kIgnoreCoscheduling}, {24U, kIgnoreCoscheduling}}) {
    const GreenContext green(multiprocessors, flags);
    for (const bool make_current : {true, false}) {
      run_in(green, make_current, problem(R"("op": "rms_norm", "dtype": "bf16", "rows": 2, "cols": 32768)"));
      run_in(green, make_current, problem(R"("op": "softmax", "dtype": "f32", "rows": 40, "cols": 98304)"));
      run_in(
          green, make_current,
          problem(
              R"("op": "attention", "dtype": "bf16", "width": 64, "heads": 4, "queries": 300, "keys": 300, "batch": 2)"));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace kjit::test
