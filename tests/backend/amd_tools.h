// Compiles for AMD with hipRTC, or with clang for the archs that are newer than it, and reads the result.
#pragma once

#include "core/process.h"
#include "support/support.h"

namespace kjit::test {

inline const Compiler& hiprtc() {
  InstalledCompiler& installed = runtime().store().compiler(KJ_BACKEND_HIP);
  if (!installed.exists()) skip(installed.why_missing());
  return installed.open();
}

inline std::string run_llvm(std::vector<std::string> command) {
  command[0] = format("{}/llvm/bin/{}", KERNJIT_TEST_SDKS, command[0]);
  if (!is_file(command[0])) skip(format("there is no {}", command[0]));
  const ProcessResult result = run_process(command);
  REQUIRE_MESSAGE(result.status == 0, result.output);
  return result.output;
}

inline std::string compile_for_amd(const Source& source) {
  if (source.arch != "gfx950" && source.arch != "gfx1250") return hiprtc().compile(source).code;
  const TemporaryDirectory directory;
  replace_file(directory / "kernel.hip", source.text);
  std::vector<std::string> command{"clang++-22",
                                   "-x",
                                   "hip",
                                   "--cuda-device-only",
                                   "--no-gpu-bundle-output",
                                   "-nogpulib",
                                   "-nogpuinc",
                                   "-Wall",
                                   "-Werror",
                                   "-c",
                                   directory / "kernel.hip",
                                   "-o",
                                   directory / "kernel.o"};
  command.insert(command.end(), source.options.begin(), source.options.end());
  run_llvm(command);
  return read_file(directory / "kernel.o", SIZE_MAX);
}

// What one of LLVM's tools prints of a code object.
inline std::string inspect(const std::string& tool, const std::string& flag, const std::string& code) {
  const TemporaryDirectory directory;
  replace_file(directory / "kernel.o", code);
  return run_llvm({tool, flag, directory / "kernel.o"});
}

inline std::vector<std::string> instructions_of(const std::string& code) {
  return split(inspect("llvm-objdump-22", "-d", code), "\n");
}

}  // namespace kjit::test
