#include "backend/gpu/rtc_compiler.h"

#include <algorithm>
#include <clocale>

#include "core/error.h"

namespace kjit::gpu {
namespace {

// NVRTC 12.1 to 12.4 leave the calling thread in the "C" locale, where its program's text is ASCII.
class LocaleGuard {
 public:
  LocaleGuard() = default;
  LocaleGuard(const LocaleGuard&) = delete;
  LocaleGuard& operator=(const LocaleGuard&) = delete;
  ~LocaleGuard() { uselocale(previous_); }

 private:
  locale_t previous_ = uselocale(nullptr);
};

}  // namespace

// Checked ahead, because hipRTC ends the process over an arch that it does not know.
void RtcCompiler::require_arch(const std::string& arch) const {
  if (std::find(archs_.begin(), archs_.end(), arch) != archs_.end()) return;
  fail(KJ_ERROR_UNAVAILABLE, "{} cannot compile for {}; it knows {}", version_, arch, join(archs_));
}

RtcCompiler::Output RtcCompiler::run(const Source& source, std::vector<const char*> options,
                                     Getter extra) const {
  const LocaleGuard locale;
  require_arch(source.arch);
  for (const std::string& option : source.options) options.push_back(option.c_str());
  options.insert(options.end(), own_options_.begin(), own_options_.end());

  void* program = nullptr;
  int status = create(&program, source.text.c_str(), source.name.c_str(), 0, nullptr, nullptr);
  if (status != 0) {
    fail(KJ_ERROR_COMPILE, "{} could not start on {}: status {}", version_, source.name, status);
  }
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, destroy);

  const auto fetch = [&](int (*get_size)(void*, size_t*), int (*get)(void*, char*)) {
    size_t size = 0;
    std::string bytes(get_size(program, &size) == 0 ? size : 0, '\0');
    if (!bytes.empty() && get(program, bytes.data()) != 0) bytes.clear();
    return bytes;
  };
  status = compile_program(program, static_cast<int>(options.size()), options.data());
  Output output{{status == 0 ? fetch(code_size, code) : "", version_, oldest_driver_}, fetch(log_size, log)};
  std::erase(output.log, '\0');
  if (output.binary.code.empty()) {
    fail(KJ_ERROR_COMPILE, "{} could not compile {} for {} (status {}):\n{}", version_, source.name,
         source.arch, status, output.log);
  }
  if (extra.size != nullptr) output.extra = fetch(extra.size, extra.bytes);
  return output;
}

}  // namespace kjit::gpu
