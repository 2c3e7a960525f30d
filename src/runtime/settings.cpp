#include "runtime/settings.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"

namespace kjit {
namespace {

std::string text_setting(const char* given, const char* variable) {
  return given != nullptr && *given != '\0' ? given : environment(variable);
}

std::string path_setting(const char* given, const char* variable) {
  const std::string path = text_setting(given, variable);
  if (lowercase(path) == "none") return "none";
  return path.empty() ? path : absolute_path(expand_home(path));
}

std::vector<std::string> path_list_setting(const char* given, const char* variable) {
  std::vector<std::string> paths = split(text_setting(given, variable), ":");
  for (std::string& path : paths) path = expand_home(path);
  return paths;
}

// A bare name is searched for.
std::string compiler_setting(const char* given, const char* variable) {
  const std::string path = expand_home(text_setting(given, variable));
  return path.find('/') == std::string::npos ? path : absolute_path(path);
}

// `words` name the values from 1 up; 0 is left for unset.
int32_t word_setting(int32_t given, std::string_view field, const char* variable, const Words& words) {
  if (given < 0 || static_cast<size_t>(given) > words.size()) {
    refuse("settings.{}: {} is not one of its constants, 0 to {}", field, given, words.size());
  }
  const std::string text = lowercase(environment(variable));
  if (given != 0 || text.empty()) return given;
  const auto found = std::find(words.begin(), words.end(), text);
  if (found == words.end()) refuse("{}: {}", variable, not_one_of(text, "a value it takes", words));
  return static_cast<int32_t>(found - words.begin()) + 1;
}

bool switch_setting(kj_switch given, std::string_view field, const char* variable) {
  const std::string text = environment(variable);
  if (given == KJ_SWITCH_DEFAULT && (text == "0" || text == "1")) return text == "1";
  return word_setting(given, field, variable, {"off", "on"}) == KJ_SWITCH_ON;
}

}  // namespace

uint64_t parse_cache_cap(std::string_view name, std::string_view text) {
  const std::optional<uint64_t> bytes = lowercase(text) == "none" ? 0 : parse_byte_size(text);
  if (!bytes) refuse("{}: {} is not a size such as 512M or 2GiB, or \"none\"", name, quote(text));
  return *bytes == 0 ? kUncapped : *bytes;
}

Settings resolve_settings(const kj_settings& given) {
  Settings settings;
  settings.cache.directory = path_setting(given.cache_dir, "KERNJIT_CACHE_DIR");
  for (const std::string& layer : path_list_setting(given.cache_layers, "KERNJIT_CACHE_LAYERS")) {
    settings.cache.layers.push_back(absolute_path(layer));
  }
  if (given.cache_max_size != 0) {
    settings.cache.max_bytes = given.cache_max_size;
  } else if (const std::string cap = environment("KERNJIT_CACHE_MAX_SIZE"); !cap.empty()) {
    settings.cache.max_bytes = parse_cache_cap("KERNJIT_CACHE_MAX_SIZE", cap);
  }

  settings.tuning = path_list_setting(given.tuning, "KERNJIT_TUNING");
  settings.record = path_setting(given.record, "KERNJIT_RECORD");
  if (settings.record == "none") settings.record.clear();
  settings.nvrtc = compiler_setting(given.nvrtc, "KERNJIT_NVRTC");
  settings.hiprtc = compiler_setting(given.hiprtc, "KERNJIT_HIPRTC");
  settings.cxx = compiler_setting(given.cxx, "KERNJIT_CXX");

  const kj_miss_policy policy =
      word_setting(given.on_miss, "on_miss", "KERNJIT_ON_MISS", {"compile", "background", "never"});
  if (policy != KJ_ON_MISS_DEFAULT) settings.on_miss = policy;

  settings.log = {word_setting(given.log_level, "log_level", "KERNJIT_LOG", {"off", "warn", "info", "debug"}),
                  given.log, given.log_context};
  if (settings.log.level == KJ_LOG_DEFAULT) {
    settings.log.level = given.log != nullptr ? KJ_LOG_WARN : KJ_LOG_OFF;
  }

  if (given.max_kernels != 0) {
    settings.max_kernels = given.max_kernels;
  } else if (const std::string cap = environment("KERNJIT_MAX_KERNELS"); !cap.empty()) {
    const int64_t count = parse_integer(cap).value_or(0);
    if (count < 1) refuse("KERNJIT_MAX_KERNELS: {} is not a whole number above 0", quote(cap));
    settings.max_kernels = count;
  }
  settings.check_indices = switch_setting(given.check_indices, "check_indices", "KERNJIT_CHECK_INDICES");
  return settings;
}

}  // namespace kjit
