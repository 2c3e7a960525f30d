#pragma once

#include "backend/compiler.h"
#include "core/text.h"

namespace kjit::hip {

std::string locate_rocm_library(const Words& names);

std::string locate_hiprtc();
std::unique_ptr<Compiler> open_hiprtc(const std::string& path);

}  // namespace kjit::hip
