// Finding vendors' libraries and the system's compiler. Both throw KJ_ERROR_UNAVAILABLE with what they tried.
#pragma once

#include "core/text.h"

namespace kjit {

// The first of `names` that the process has loaded, or that is in LD_LIBRARY_PATH, in `directories`, or known
// to the dynamic loader. Only that last step opens a library.
std::string locate_library(const Words& names, const std::vector<std::string>& directories);

// Directories for every later locate_library, after LD_LIBRARY_PATH. Call it before any thread may search.
void search_also(std::vector<std::string> directories);

// The first of `names` in PATH.
std::string locate_program(const Words& names);

// `subdirectory` of the root that each variable names, then of `usual_root`.
std::vector<std::string> sdk_directories(std::initializer_list<const char*> variables,
                                         std::string_view usual_root, std::string_view subdirectory);

}  // namespace kjit
