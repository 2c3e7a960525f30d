#include "capi/boundary.h"
#include "ops/registry.h"
#include "runtime/call_scope.h"

using namespace kjit;

const char* kj_version() { return KERNJIT_VERSION; }

kj_status kj_runtime_create(const kj_settings* settings, kj_runtime** runtime) {
  return guarded("kj_runtime_create", [&] {
    non_null(runtime, "runtime") = nullptr;
    kj_settings given{};
    if (settings != nullptr) {
      given = read_struct(settings, "settings", KJ_SIZE_THROUGH(kj_settings, max_kernels), given);
    }
    *runtime = new kj_runtime(resolve_settings(given), all_ops());
  });
}

void kj_runtime_destroy(kj_runtime* runtime) { delete runtime; }

kj_status kj_runtime_preload(kj_runtime* runtime, kj_device device, const char* workload_path) {
  return guarded("kj_runtime_preload", [&] {
    const CallScope scope;
    const Workload workload = read_workloads({&non_null(workload_path, "workload_path")}, all_ops());
    non_null(runtime, "runtime").preload(find_device(device), workload);
  });
}

kj_status kj_runtime_freeze(kj_runtime* runtime) {
  return guarded("kj_runtime_freeze", [&] { non_null(runtime, "runtime").freeze(); });
}

kj_status kj_runtime_wait(kj_runtime* runtime) {
  return guarded("kj_runtime_wait", [&] { non_null(runtime, "runtime").wait(); });
}

kj_status kj_runtime_counters(const kj_runtime* runtime, kj_counters* counters) {
  return guarded("kj_runtime_counters", [&] {
    kj_counters values = non_null(runtime, "runtime").counters();
    values.struct_size = non_null(counters, "counters").struct_size;
    check_struct_size("counters", counters, KJ_SIZE_THROUGH(kj_counters, loaded_kernels), values.struct_size);
    std::memcpy(counters, &values, std::min(values.struct_size, sizeof values));
  });
}
