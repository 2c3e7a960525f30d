#pragma once

#include "backend/compiler.h"

namespace kjit::cuda {

std::string locate_nvrtc();
std::unique_ptr<Compiler> open_nvrtc(const std::string& path);

}  // namespace kjit::cuda
