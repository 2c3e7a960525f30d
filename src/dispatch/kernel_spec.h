// One kernel to compile. With a target's arch, it alone decides the source text and the cache key.
#pragma once

#include <kernjit/kernjit.h>

#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kjit {

struct KernelSpec {
  struct ElementType {
    kj_dtype dtype;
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
};

}  // namespace kjit
