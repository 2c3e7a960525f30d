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
  // A member of the generated `Config`. Values are typed, so no text of a user's reaches the source.
  struct Constant {
    std::string_view name;
    std::variant<bool, int64_t, ElementType> value;
  };

  std::string name;                     // what a profiler shows
  std::vector<std::string_view> files;  // under templates/
  std::string kernel;                   // a type from those files, in terms of `Config`
  std::vector<Constant> config;
};

}  // namespace kjit
