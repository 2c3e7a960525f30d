#include "backend/cuda/nvrtc.h"

#include "backend/cuda/api.h"
#include "backend/cuda/ptxas_report.h"
#include "backend/gpu/rtc_compiler.h"
#include "backend/search.h"
#include "backend/shared_library.h"
#include "core/error.h"

namespace kjit::cuda {
namespace {

// The first whose PTX has st.async, which clusters exchange their sums with.
constexpr std::pair kOldestNvrtc(12, 1);

class Nvrtc final : public gpu::RtcCompiler {
 public:
  explicit Nvrtc(const std::string& path) {
    load_companions(path, "libnvrtc-builtins.so.");
    const SharedLibrary library(path);

    // Before the other calls are bound, since an old release lacks some of them.
    library.bind(get_version, "nvrtcVersion");
    int major = 0;
    int minor = 0;
    get_version(&major, &minor);
    version_ = format("NVRTC {}.{}", major, minor);
    if (std::pair(major, minor) < kOldestNvrtc) {
      fail(KJ_ERROR_UNAVAILABLE,
           "{} is {}, and kernjit needs NVRTC {}.{} or later; KERNJIT_NVRTC gives the path of another", path,
           version_, kOldestNvrtc.first, kOldestNvrtc.second);
    }
    KJ_GPU_COMPILER_CALLS(KJ_BIND_CUDA_CALL)
    KJ_NVRTC_CALLS(KJ_BIND_CUDA_CALL)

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

  [[nodiscard]] Binary compile(const Source& source) const override {
    Output output = run(source, {});
    output.binary.remarks = performance_remarks(output.log);
    return std::move(output.binary);
  }

  [[nodiscard]] Resources resources(const Source& source) const override {
    const Output output = run(source, {"--ptxas-options=-v"}, {ptx_size, ptx});
    Resources used = read_resources(output.log, output.extra, source.name);
    used.shared_bytes += source.shared_bytes;
    return used;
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
