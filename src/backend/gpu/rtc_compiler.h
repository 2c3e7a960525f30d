// The part of a run-time compiler that is the same for NVRTC and hipRTC.
#pragma once

#include "backend/compiler.h"
#include "backend/gpu/api.h"

namespace kjit::gpu {

class RtcCompiler : public Compiler {
 public:
  [[nodiscard]] std::string version() const override { return version_; }
  void require_arch(const std::string& arch) const override;
  [[nodiscard]] Binary compile(const Source& source) const override { return run(source, {}).binary; }

 protected:
  // The two calls that read one of a compiled program's outputs.
  struct Getter {
    int (*size)(void*, size_t*);
    int (*bytes)(void*, char*);
  };
  struct Output {
    Binary binary;
    std::string log;
    std::string extra;
  };
  [[nodiscard]] Output run(const Source& source, std::vector<const char*> options, Getter extra = {}) const;

  // A vendor's constructor fills in all of these.
  KJ_GPU_COMPILER_CALLS(KJ_DECLARE_CALL)
  std::string version_;
  int oldest_driver_ = 0;
  std::vector<std::string> archs_;
  std::vector<const char*> own_options_;  // those that depend on the compiler's version
};

}  // namespace kjit::gpu
