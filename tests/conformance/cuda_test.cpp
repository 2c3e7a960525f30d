// What only a real NVIDIA driver can show.
#include "backend/shared_library.h"
#include "support/support.h"

namespace kjit::test {
namespace {

TEST_SUITE_BEGIN("cuda");

struct OwnContext {
  OwnContext() {
    const SharedLibrary library("libcuda.so.1");
    int (*create)(void**, unsigned, int) = nullptr;
    library.bind(create, "cuCtxCreate_v2");
    library.bind(destroy, "cuCtxDestroy_v2");
    REQUIRE(create(&handle, 0, 0) == 0);
  }
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
  ~OwnContext() { destroy(handle); }

  void* handle = nullptr;
  int (*destroy)(void*) = nullptr;
};

TEST_CASE("contexts share one binary, with a handle each, also where one takes a dead one's address") {
  const TemporaryDirectory cache;
  Runtime fresh(settings_with_cache(cache.path()), all_ops());
  const Problem wanted = problem(R"("op": "rms_norm", "dtype": "bf16", "rows": 8, "cols": 4096)");
  const auto run = [&] {
    Trial trial(device(), *wanted.op, example_of(wanted), 0);
    fresh.call(*wanted.op, device().id(), trial.call());
    CHECK(trial.judge().failure == "");
  };
  run();
  for (int context = 0; context < 2; ++context) {
    const OwnContext own;
    run();
  }
  run();
  CHECK(fresh.counters().compiles == 1);
  CHECK(fresh.counters().loaded_kernels == 3);
}

TEST_CASE("a first call during graph capture works, under either waiting policy") {
  for (const kj_miss_policy policy : {KJ_ON_MISS_COMPILE, KJ_ON_MISS_BACKGROUND}) {
    const TemporaryDirectory cache;
    Settings settings = settings_with_cache(cache.path());
    settings.on_miss = policy;
    Runtime fresh(settings, all_ops());
    const Problem wanted =
        problem(format(R"("op": "layer_norm", "dtype": "f16", "rows": 8, "cols": {})", 2008 + 8 * policy));
    Trial trial(device(), *wanted.op, example_of(wanted), 0);
    Call call = trial.call();
    const auto replay = device().record([&](void* stream) {
      call.stream = stream;
      fresh.call(*wanted.op, device().id(), call);
    });
    replay->run();
    CHECK(trial.judge().failure == "");
    CHECK(fresh.counters().generic_launches == 0);
  }
}

// Each call reads what the one before wrote. Softmax of a softmax differs, so a read that came early shows.
TEST_CASE("a chain of dependent launches gives the bits of a plain one") {
  const Problem wanted = problem(R"("op": "softmax", "dtype": "f32", "rows": 512, "cols": 2048)");
  Example example = example_of(wanted);
  example.scalars[0].real = 700;
  Trial trial(device(), *wanted.op, example, 0);
  const auto chain = [&](kj_options options) {
    Call call = trial.call();
    call.options = options;
    const auto replay = device().record([&](void* stream) {
      call.stream = stream;
      for (int link = 0; link < 5; ++link) {
        runtime().call(*wanted.op, device().id(), call);
        std::swap(call.tensors[0], call.tensors[1]);
      }
    });
    replay->run();
    std::ignore = trial.judge();
    return trial.result(1);
  };
  CHECK(chain(KJ_DEPENDENT_LAUNCH) == chain(0));
}

TEST_SUITE_END();

}  // namespace
}  // namespace kjit::test
