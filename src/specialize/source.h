// From a KernelSpec to the text that is compiled, and its cache key. No compiler is opened for this.
#pragma once

#include <span>

#include "core/embedded.h"
#include "core/target.h"
#include "dispatch/kernel_spec.h"

namespace kjit {

struct Source {
  kj_backend backend = KJ_BACKEND_HOST;
  std::string arch;
  std::string name;  // of the entry point
  std::string spec;  // the generated lines, which instantiate a template
  std::string text;  // `spec` with every include expanded: all that the compiler reads
  std::vector<std::string> options;
  std::string key;           // the digest of arch, options and text
  int64_t shared_bytes = 0;  // that a launch sets aside; `spec` has it too
};

// Source::spec alone, which is enough to tell the kernels of one arch apart.
std::string instantiation(const KernelSpec& spec, const Target& target);

Source specialize(const KernelSpec& spec, const Target& target,
                  std::span<const EmbeddedFile> templates = embedded_templates());

}  // namespace kjit
