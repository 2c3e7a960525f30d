// A device's peak FLOP/s, measured with the quickest instruction that kernjit has for bf16 on it.
#pragma once

#include "runtime/runtime.h"

namespace kjit {

// "wgmma", "mma.sync", "MFMA", "WMMA" or "FMA".
std::string_view peak_instruction(const Target& target);
KernelSpec peak_kernel(const Target& target);
double measure_peak(Runtime& runtime, Device& device);

}  // namespace kjit
