#include "backend/host/cxx_compiler.h"

#include "backend/search.h"
#include "core/error.h"
#include "core/file.h"
#include "core/process.h"

namespace kjit::host {
namespace {

class CxxCompiler final : public Compiler {
 public:
  explicit CxxCompiler(std::string path) : path_(std::move(path)) {
    const std::string banner = run_process({path_, "--version"}).output;
    version_ = banner.substr(0, banner.find('\n'));
  }

  [[nodiscard]] std::string version() const override { return version_; }
  void require_arch(const std::string& /*arch*/) const override {}

  [[nodiscard]] Binary compile(const Source& source) const override {
    const TemporaryDirectory directory;
    const std::string input = directory / "kernel.cpp";
    const std::string output = directory / "kernel.so";
    replace_file(input, source.text);
    std::vector<std::string> command{path_, input, "-o", output};
    command.insert(command.end(), source.options.begin(), source.options.end());
    const ProcessResult result = run_process(command);
    if (result.status != 0 || !is_file(output)) {
      fail(KJ_ERROR_COMPILE, "{} could not compile {} for {} (status {}):\n{}", path_, source.name,
           source.arch, result.status, result.output);
    }
    return {read_file(output, SIZE_MAX), version_, 0};
  }

  [[nodiscard]] Resources resources(const Source& source) const override {
    refuse("{} has no registers or shared memory to report; name a GPU target", source.arch);
  }

 private:
  std::string path_;
  std::string version_;
};

}  // namespace

std::string locate_cxx() { return locate_program({"c++", "g++", "clang++"}); }

std::unique_ptr<Compiler> open_cxx(const std::string& path) { return std::make_unique<CxxCompiler>(path); }

}  // namespace kjit::host
