#include "backend/hip/hiprtc.h"

#include "backend/gpu/rtc_compiler.h"
#include "backend/hip/api.h"
#include "backend/hip/code_object.h"
#include "backend/search.h"
#include "backend/shared_library.h"
#include "core/error.h"
#include "core/file.h"

namespace kjit::hip {
namespace {

// hiprtcVersion does not tell the ROCm release, but the name that the library was installed under does, as in
// libhiprtc.so.6.3.42134. A number that the name lacks is 0.
std::pair<int, int> rocm_release(const std::string& path) {
  const std::string real = real_path(path);
  const size_t suffix = real.rfind(".so.");
  if (suffix == std::string::npos) return {};
  std::vector<std::string> numbers = split(real.substr(suffix + 4), ".");
  numbers.resize(2);
  return {parse_integer(numbers[0]).value_or(0), parse_integer(numbers[1]).value_or(0)};
}

// The copy beside hipRTC, loaded before it so that hipRTC uses the same one.
std::string locate_comgr(const std::string& hiprtc, int major) {
  Words names{"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"};
  if (major >= 7) names.erase(names.begin() + 1);
  for (const std::string_view name : names) {
    if (std::string path = format("{}/{}", parent_of(hiprtc), name); is_file(path)) return path;
  }
  return locate_rocm_library(names);
}

class Hiprtc final : public gpu::RtcCompiler {
 public:
  explicit Hiprtc(const std::string& path) {
    const auto [major, minor] = rocm_release(path);
    version_ = major == 0 ? "hipRTC" : format("hipRTC of ROCm {}", major);
    oldest_driver_ = 1000 * major;
    read_archs(SharedLibrary(locate_comgr(path, major)));

    const SharedLibrary library(path);
    KJ_GPU_COMPILER_CALLS(KJ_BIND_HIP_CALL)
    // Templates use nothing from the built-in header, and skipping it makes a compile four times as quick.
    // ROCm 6.0 and 6.1 fail on the option, and only ROCm 6 from 6.3 is known to take it.
    if (major == 6 && minor >= 3) own_options_.push_back("--hiprtc-no-builtin-header");
  }

  [[nodiscard]] Resources resources(const Source& source) const override {
    return read_resources(compile(source).code);
  }

 private:
  void read_archs(const SharedLibrary& library) {
    KJ_COMGR_CALLS(KJ_BIND_HIP_CALL)
    size_t count = 0;
    isa_count(&count);
    for (size_t i = 0; i < count; ++i) {
      const char* isa = "";  // "amdgcn-amd-amdhsa--gfx942"
      isa_name(i, &isa);
      const std::string_view name = isa;
      if (const size_t at = name.find("gfx"); at != std::string_view::npos && !name.ends_with("generic")) {
        archs_.emplace_back(name.substr(at));
      }
    }
  }

  KJ_COMGR_CALLS(KJ_DECLARE_CALL)
};

}  // namespace

std::string locate_rocm_library(const Words& names) {
  return locate_library(names, sdk_directories({"ROCM_PATH", "HIP_PATH"}, "/opt/rocm", "lib"));
}

std::string locate_hiprtc() { return locate_rocm_library({"libhiprtc.so.7", "libhiprtc.so.6"}); }

std::unique_ptr<Compiler> open_hiprtc(const std::string& path) { return std::make_unique<Hiprtc>(path); }

}  // namespace kjit::hip
