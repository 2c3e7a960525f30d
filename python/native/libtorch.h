// Functions of the PyTorch that the process has loaded. The module is not linked against any.
#pragma once

#include <dlfcn.h>

namespace kjit::python {

// False, and `function` is null, if the library is not loaded or lacks the symbol.
template <class Function>
bool find_loaded(Function*& function, const char* library, const char* symbol) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  function = loaded == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(loaded, symbol));
  return function != nullptr;
}

}  // namespace kjit::python
