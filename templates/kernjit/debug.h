// Stable: printf.
#pragma once

#if defined(__HIP__)
extern "C" __attribute__((device)) int printf(const char* format, ...);
#elif !defined(__CUDA_ARCH__)
extern "C" int printf(const char* format, ...);
#endif

namespace kj {

using ::printf;  // NOLINT(misc-unused-using-decls)

}  // namespace kj
