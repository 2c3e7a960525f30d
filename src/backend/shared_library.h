#pragma once

#include <string>

namespace kjit {

// Never closed: drivers and compilers keep threads and exit handlers. Failures throw KJ_ERROR_UNAVAILABLE.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::string path);

  [[nodiscard]] void* symbol(const char* name) const;

  template <class Function>
  void bind(Function*& pointer, const char* name) const {
    pointer = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  std::string path_;
  void* handle_;
};

// Loads the libraries beside `path` whose names start with `prefix`. A library that was opened by its path
// does not find its companions there by itself.
void load_companions(const std::string& path, std::string_view prefix);

}  // namespace kjit
