#include "specialize/source.h"

#include <sys/utsname.h>

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/hash.h"

namespace kjit {
namespace {

// Replaces each `#include "name"` with that template, once, whatever #if surrounds it. #line directives
// keep the compiler's messages pointing into the templates.
class IncludeExpander {
 public:
  explicit IncludeExpander(std::span<const EmbeddedFile> templates) : templates_(templates) {}

  void expand(const EmbeddedFile& file) {
    constexpr std::string_view kInclude = "#include \"";
    constexpr std::string_view kRestart = "#line 1 \"";  // ahead of a user's code
    std::string_view own_name = file.name;
    mark_line(1, own_name);
    std::string_view rest = file.text;
    for (int next_line = 2; !rest.empty(); ++next_line) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      const auto name_after = [&](std::string_view start) {
        return line.substr(start.size(), line.find('"', start.size()) - start.size());
      };
      if (line.starts_with(kInclude)) {
        include(name_after(kInclude), format("{}:{}", own_name, next_line - 1));
        mark_line(next_line, own_name);
        continue;
      }
      if (line.starts_with(kRestart)) {
        own_name = name_after(kRestart);
        next_line = 1;
      }
      if (line != "#pragma once") text += line;
      text += '\n';
    }
  }

  std::string text;

 private:
  void mark_line(int line, std::string_view file) { text += format("#line {} \"{}\"\n", line, file); }

  void include(std::string_view name, std::string_view from) {
    if (std::find(included_.begin(), included_.end(), name) != included_.end()) return;
    included_.push_back(name);
    for (const EmbeddedFile& file : templates_) {
      if (file.name == name) return expand(file);
    }
    fail(KJ_ERROR_COMPILE, "{} includes {}, which is not a template", from, quote(name));
  }

  std::span<const EmbeddedFile> templates_;
  Words included_;
};

std::string declare(const KernelSpec::Constant& constant) {
  if (const auto* type = std::get_if<KernelSpec::ElementType>(&constant.value)) {
    if (!type->plain_name.empty()) return format("using {} = {};", constant.name, type->plain_name);
    return format("using {} = kj::{};", constant.name,
                  type->dtype == KJ_BOOL ? "boolean" : dtype_name(type->dtype));
  }
  if (const auto* flag = std::get_if<bool>(&constant.value)) {
    return format("static constexpr bool {} = {};", constant.name, *flag);
  }
  return format("static constexpr int {} = {};", constant.name, std::get<int64_t>(constant.value));
}

// Options that depend on the compiler's version are the compiler's to add: its identity covers them.
std::vector<std::string> compile_options(const KernelSpec& spec, const Target& target) {
  if (target.backend == KJ_BACKEND_CUDA) {
    return {"--std=c++17", "--device-as-default-execution-space",
            format("--gpu-architecture={}{}", target.arch, spec.arch_specific ? "a" : "")};
  }
  const std::string wave = format("-DKJ_WAVE_SIZE={}", target.wave_size);
  if (target.backend == KJ_BACKEND_HIP) return {"-std=c++17", "-O3", "--offload-arch=" + target.arch, wave};
  // Host code is for one kind of CPU, which the arch's name does not tell. Naming it keeps keys apart.
  utsname system{};
  uname(&system);
  std::vector<std::string> options =
      split("-std=c++17 -O1 -nostdinc -fPIC -shared " KERNJIT_HOST_KERNEL_FLAGS, " ");
  options.push_back(wave);
  options.push_back(format("-DKJ_CPU_{}", static_cast<const char*>(system.machine)));
  return options;
}

}  // namespace

std::string instantiation(const KernelSpec& spec, const Target& target) {
  const auto include = [](std::string_view file) { return format("#include \"{}\"\n", file); };
  std::vector<KernelSpec::Constant> config = spec.config;
  if (spec.shared_bytes != 0) config.push_back({"kSharedBytes", spec.shared_bytes});
  return format(
      "#include \"device/{}.h\"\n{}{}\nstruct Config {{\n  {}\n}};\nusing Kernel = {};\n\n{}({}, "
      "Kernel)\n",
      backend_name(target.backend), join(spec.files, "", include), spec.user_code,
      join(config, "\n  ", declare), spec.kernel, spec.in_clusters ? "KJ_CLUSTER_KERNEL" : "KJ_KERNEL",
      spec.name);
}

Source specialize(const KernelSpec& spec, const Target& target, std::span<const EmbeddedFile> templates) {
  Source source{target.backend,
                target.arch,
                spec.name,
                instantiation(spec, target),
                {},
                compile_options(spec, target),
                {},
                spec.shared_bytes};
  IncludeExpander expander(templates);
  expander.expand({spec.name, source.spec});
  source.text = std::move(expander.text);
  source.key = digest(format("{}\n{}\n{}", source.arch, join(source.options, "\n"), source.text));
  return source;
}

}  // namespace kjit
