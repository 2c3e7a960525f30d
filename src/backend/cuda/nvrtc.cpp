#include "backend/cuda/nvrtc.h"

#include "backend/cuda/api.h"
#include "backend/gpu/rtc_compiler.h"
#include "backend/search.h"
#include "backend/shared_library.h"

namespace kjit::cuda {
namespace {

// The number before `unit` in ptxas's report, such as the 40 of "Used 40 registers".
int64_t reported(std::string_view log, std::string_view unit) {
  const size_t end = log.find(unit);
  if (end == std::string_view::npos) return 0;
  const size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
  return parse_integer(log.substr(begin, end - begin)).value_or(0);
}

class Nvrtc final : public gpu::RtcCompiler {
 public:
  explicit Nvrtc(const std::string& path) {
    load_companions(path, "libnvrtc-builtins.so.");
    const SharedLibrary library(path);
    KJ_GPU_COMPILER_CALLS(KJ_BIND_CUDA_CALL)
    KJ_NVRTC_CALLS(KJ_BIND_CUDA_CALL)

    int major = 0;
    int minor = 0;
    get_version(&major, &minor);
    version_ = format("NVRTC {}.{}", major, minor);
    oldest_driver_ = 1000 * major;  // a cubin loads on any driver of its major release
    // NVRTC's own cache initializes the driver, which breaks a later fork.
    if (std::pair(major, minor) >= std::pair(12, 9)) own_options_.push_back("--no-cache");
    // Templates use little of the built-in header, and a smaller one saves a tenth of a compile.
    if (std::pair(major, minor) >= std::pair(12, 4)) own_options_.push_back("--minimal");

    int count = 0;
    arch_count(&count);
    std::vector<int> numbers(count);
    get_archs(numbers.data());
    for (const int number : numbers) archs_.push_back(format("sm_{}", number));
  }

  [[nodiscard]] Resources resources(const Source& source) const override {
    const std::string report = run(source, {"--ptxas-options=-v"}).log;
    return {.registers = reported(report, " registers"),
            .spill_bytes = reported(report, " bytes spill stores"),
            .scratch_bytes = reported(report, " bytes stack frame"),
            .shared_bytes = reported(report, " bytes smem") + source.shared_bytes};
  }

 private:
  KJ_NVRTC_CALLS(KJ_DECLARE_CALL)
};

}  // namespace

std::string locate_nvrtc() {
  return locate_library({"libnvrtc.so.13", "libnvrtc.so.12"},
                        sdk_directories({"CUDA_HOME", "CUDA_PATH"}, "/usr/local/cuda", "lib64"));
}

std::unique_ptr<Compiler> open_nvrtc(const std::string& path) { return std::make_unique<Nvrtc>(path); }

}  // namespace kjit::cuda
