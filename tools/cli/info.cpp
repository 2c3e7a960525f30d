#include "core/error.h"
#include "flags.h"
#include "ops/registry.h"
#include "output.h"

namespace kjit::cli {
namespace {

void add_devices(kj_backend backend, Report& report, Json& json) {
  json["devices"] = Json::array();
  try {
    for (int index = 0; index < device_count(backend); ++index) {
      const Device& device = find_device({backend, index});
      const Target& target = device.target();
      json["devices"].push_back({{"device", device.name()},
                                 {"arch", target.arch},
                                 {"card", target.gpu},
                                 {"wave_size", target.wave_size}});
      report.line("  {}  {}, waves of {}  {}", device.name(), target.arch, target.wave_size, target.gpu);
    }
    json["driver"] = driver_version(backend);
    if (backend != KJ_BACKEND_HOST) {
      report.line("  driver for release {}", release_text(driver_version(backend)));
    }
  } catch (const Error& error) {
    json["device_error"] = error.what();
    report.line("  {}", error.what());
  }
}

void add_compiler(InstalledCompiler& compiler, Report& report, Json& json) {
  json["compiler"] = nullptr;
  try {
    const std::string version = compiler.open().version();
    json["compiler"] = {{"version", version}, {"path", compiler.path()}};
    report.line("  {} at {}", version, compiler.path());
  } catch (const Error& error) {
    json["compiler_error"] = error.what();
    report.line("  {}", error.what());
  }
}

}  // namespace

Report info_command(const Options& options) {
  Runtime runtime(settings_of(options), all_ops());
  Report report{{{"version", KERNJIT_VERSION}, {"default_device", nullptr}}};
  try {
    const std::string default_device = device_of(options).name();
    report.json["default_device"] = default_device;
    report.line("kernjit {}, on {} by default", KERNJIT_VERSION, default_device);
  } catch (const Error&) {
    if (!options.device.empty()) throw;
    report.line("kernjit {}, with no default device", KERNJIT_VERSION);  // its back end's lines say why
  }

  for (const kj_backend backend : {KJ_BACKEND_CUDA, KJ_BACKEND_HIP, KJ_BACKEND_HOST}) {
    Json json;
    report.line("{}:", backend_name(backend));
    add_devices(backend, report, json);
    add_compiler(runtime.store().compiler(backend), report, json);
    report.json["backends"][std::string(backend_name(backend))] = json;
  }

  report.line("ops:");
  for (const Op* op : all_ops()) {
    report.json["ops"].push_back(
        {{"op", op->name()}, {"variants", names_of(op->variants())}, {"fields", names_of(op->fields())}});
    report.line("  {}  {}", op->name(), join(names_of(op->variants())));
  }

  for (const Table& table : runtime.tuning().tables()) report.json["tables"].push_back(table.origin);
  report.line("tables: {}", join(runtime.tuning().tables(), ", ", &Table::origin));

  const Cache& cache = runtime.store().cache();
  const std::optional<CacheDirectory>& writable = cache.writable();
  report.json["cache"] = {{"directory", writable ? Json(writable->path()) : Json()},
                          {"layers", Json::array()}};
  report.line("cache: {}", writable ? writable->path() : "none: " + cache.why_not_writable());
  for (const CacheDirectory& layer : cache.layers()) {
    report.json["cache"]["layers"].push_back(layer.path());
    report.line("layer: {}", layer.path());
  }
  return report;
}

}  // namespace kjit::cli
