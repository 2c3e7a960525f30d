#pragma once

#include "backend/compiler.h"

namespace kjit::hip {

// From the metadata note of an AMD code object that holds one kernel.
Resources read_resources(std::string_view code_object);

}  // namespace kjit::hip
