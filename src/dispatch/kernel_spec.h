// One kernel to compile. With a target's arch, it alone decides the source text and the cache key.
#pragma once

#include <kernjit/kernjit.h>

#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kjit {

// A template argument of a kernel, such as its atom or its loader, and the file under templates/ that has it.
struct Part {
  std::string_view file;
  std::string_view type;
};

inline constexpr Part kSimtAtom{"mma/simt.h", "kj::mma::Simt"};
inline constexpr Part kSm80Atom{"mma/sm80.h", "kj::mma::Sm80<Config::Operand>"};
inline constexpr Part kSm90Atom{"mma/sm90.h", "kj::mma::Sm90<Config::Operand>"};

struct KernelSpec {
  struct ElementType {
    kj_dtype dtype;
    std::string_view plain_name{};  // a type of C++'s own to use for it, such as "int"
  };
  // A member of the generated `Config`. Values are typed, so no text of a user's data reaches the source.
  struct Constant {
    std::string_view name;
    std::variant<bool, int64_t, ElementType> value;
  };

  std::string name;                     // what a profiler shows
  std::vector<std::string_view> files;  // under templates/
  std::string kernel;                   // a type from those files, in terms of `Config`
  std::vector<Constant> config;
  int64_t shared_bytes = 0;    // set aside for the kernel's large_shared, and known to it as kSharedBytes
  bool arch_specific = false;  // it uses instructions that later archs lack
  std::string user_code{};     // goes after the files; only an explicit call or flag brings any
  bool in_clusters = false;    // of the kernel's kBlocks

  // The first part is the kernel's template, and the others are its arguments after Config.
  void assemble(const std::vector<Part>& parts) {
    for (const Part& part : parts) {
      files.push_back(part.file);
      kernel.append(&part == parts.data() ? "" : ", ")
          .append(part.type)
          .append(&part == parts.data() ? "<Config" : "");
    }
    kernel += '>';
  }
};

}  // namespace kjit
