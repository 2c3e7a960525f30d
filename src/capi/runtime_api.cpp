#include "capi/boundary.h"
#include "core/file.h"
#include "models/model.h"
#include "ops/registry.h"
#include "runtime/call_scope.h"

using namespace kjit;

namespace {

void preload_model(Runtime& runtime, kj_device device, const ModelWorkload& model) {
  for (const std::string& note : model.notes) runtime.settings().log(KJ_LOG_WARN, "{}", note);
  runtime.preload(find_device(device), model.workload);
}

}  // namespace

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
    const std::string path = &non_null(workload_path, "workload_path");
    Runtime& own = non_null(runtime, "runtime");
    if (is_directory(path)) return preload_model(own, device, read_models(path, {}, built_in_ops()));
    const JsonNode root = JsonNode::read(path);
    if (is_model_config(root)) return preload_model(own, device, read_model(root, {}, built_in_ops()));
    const Workload workload = read_workload(root, all_ops());
    own.preload(find_device(device), workload);
  });
}

kj_status kj_runtime_preload_model(kj_runtime* runtime, kj_device device, const char* config_path,
                                   const kj_serving* serving) {
  return guarded("kj_runtime_preload_model", [&] {
    const CallScope scope;
    kj_serving given{};
    if (serving != nullptr)
      given = read_struct(serving, "serving", KJ_SIZE_THROUGH(kj_serving, image_height), given);
    preload_model(non_null(runtime, "runtime"), device,
                  read_models(&non_null(config_path, "config_path"), read_serving(given), built_in_ops()));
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
