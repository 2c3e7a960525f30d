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

  std::string name;         // what a profiler shows
  std::string_view file;    // under templates/
  std::string_view kernel;  // a class template in that file, which takes the Config
  std::vector<Constant> config;
};

}  // namespace kjit
