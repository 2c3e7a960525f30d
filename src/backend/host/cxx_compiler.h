// The system's C++ compiler, which turns a kernel into a shared object.
#pragma once

#include "backend/compiler.h"

namespace kjit::host {

std::string locate_cxx();
std::unique_ptr<Compiler> open_cxx(const std::string& path);

}  // namespace kjit::host
