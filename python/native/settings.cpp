// kernjit.configure. A setting takes what its variable takes, and Python's own types for the same.
#include "runtime/settings.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "core/error.h"

namespace kjit::python {
namespace {

using Path = std::filesystem::path;

[[noreturn]] void refuse_type(std::string_view name, nb::handle given, std::string_view wanted) {
  throw nb::type_error(format("{}: {} is not {}", name, nb::repr(given).c_str(), wanted).c_str());
}

// Empty for None, which leaves the setting to its variable.
std::string one_path(std::string_view name, nb::handle given) {
  Path path;
  if (!given.is_none() && !nb::try_cast(given, path)) refuse_type(name, given, "a path");
  return path;
}

// A str is separated by ':', like the variable. Any other path is taken whole.
std::string path_list(std::string_view name, nb::handle given) {
  if (given.is_none() || nb::isinstance<nb::str>(given)) return one_path(name, given);
  std::vector<Path> paths(1);
  if (!nb::try_cast(given, paths[0]) && !nb::try_cast(given, paths)) {
    refuse_type(name, given, "a path or a sequence of paths");
  }
  for (const Path& path : paths) {
    if (path.native().find(':') != std::string::npos) {
      refuse("{}: {} has a ':', which separates paths", name, quote(path.native()));
    }
  }
  return join(paths, ":", &Path::native);
}

uint64_t limit(std::string_view name, nb::handle given, std::string_view wanted) {
  if (given.is_none()) return 0;
  const bool is_text = nb::isinstance<nb::str>(given);
  if (!is_text && PyIndex_Check(given.ptr()) == 0) refuse_type(name, given, wanted);
  uint64_t value = 0;
  if (is_text) value = std::max<int64_t>(parse_integer(nb::cast<std::string>(given)).value_or(0), 0);
  if ((!is_text && !nb::try_cast(given, value)) || value == 0) {
    refuse("{}: {} is not a limit, which is a whole number above 0; leave it out for the default", name,
           nb::repr(given).c_str());
  }
  return value;
}

uint64_t cache_cap(nb::handle given) {
  return nb::isinstance<nb::str>(given)
             ? parse_cache_cap("cache_max_size", nb::cast<std::string>(given))
             : limit("cache_max_size", given, "an int of bytes, or a size such as \"512M\"");
}

kj_miss_policy miss_policy(nb::handle given) {
  if (given.is_none()) return KJ_ON_MISS_DEFAULT;
  if (!nb::isinstance<nb::str>(given)) refuse_type("on_miss", given, "a str");
  return 1 + static_cast<int>(position_of(lowercase(nb::cast<std::string>(given)), "a miss policy",
                                          {"compile", "background", "never"}));
}

kj_switch switch_of(std::string_view name, nb::handle given) {
  if (given.is_none()) return KJ_SWITCH_DEFAULT;
  if (!nb::isinstance<nb::bool_>(given)) refuse_type(name, given, "a bool");
  return nb::cast<bool>(given) ? KJ_SWITCH_ON : KJ_SWITCH_OFF;
}

void configure(nb::handle cache_dir, nb::handle cache_layers, nb::handle cache_max_size, nb::handle tuning,
               nb::handle record, nb::handle nvrtc, nb::handle hiprtc, nb::handle cxx, nb::handle on_miss,
               nb::handle max_kernels, nb::handle check_indices) {
  const ExitGuard guard;
  // The strings live until the end of this statement.
  start_runtime({.cache_dir = one_path("cache_dir", cache_dir).c_str(),
                 .cache_layers = path_list("cache_layers", cache_layers).c_str(),
                 .cache_max_size = cache_cap(cache_max_size),
                 .tuning = path_list("tuning", tuning).c_str(),
                 .record = one_path("record", record).c_str(),
                 .nvrtc = one_path("nvrtc", nvrtc).c_str(),
                 .hiprtc = one_path("hiprtc", hiprtc).c_str(),
                 .cxx = one_path("cxx", cxx).c_str(),
                 .on_miss = miss_policy(on_miss),
                 .max_kernels = limit("max_kernels", max_kernels, "an int"),
                 .check_indices = switch_of("check_indices", check_indices)});
}

}  // namespace

void bind_settings(nb::module_& module) {
  module.def(
      "configure", configure, nb::kw_only(), optional("cache_dir"), "cache_layers"_a.none() = nb::tuple(),
      optional("cache_max_size"), "tuning"_a.none() = nb::tuple(), optional("record"), optional("nvrtc"),
      optional("hiprtc"), optional("cxx"), optional("on_miss"), optional("max_kernels"),
      optional("check_indices"),
      "Starts a new runtime for all later calls. A setting left out comes from its KERNJIT_ variable.");
}

}  // namespace kjit::python
