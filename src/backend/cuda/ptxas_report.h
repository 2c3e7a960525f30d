// Reading what ptxas writes into NVRTC's log.
#pragma once

#include "backend/compiler.h"

namespace kjit::cuda {

// Serialized wgmma, an ignored setmaxnreg and the like. ptxas prints these with or without -v.
std::vector<std::string> performance_remarks(std::string_view log);

// From the log of a compile with ptxas's -v, and the PTX that it was given.
Resources read_resources(std::string_view log, std::string_view ptx, std::string_view entry_point);

}  // namespace kjit::cuda
