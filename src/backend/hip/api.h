// The HIP calls, values and structs that CUDA has no twin of, in the form of gpu/api.h. ROCm 6 and 7 agree on
// all.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// clang-format off
#define KJ_HIP_RUNTIME_CALLS(X)                                                   \
  X(get_version,    , hipRuntimeGetVersion,        int*)                          \
  X(get_properties, , hipGetDevicePropertiesR0600, kjit::hip::DeviceProperties*, int) \
  X(take_last_error, , hipGetLastError)                                           \
  X(get_device,     , hipGetDevice,                int*)                          \
  X(set_device,     , hipSetDevice,                int)

// Of the code object manager, which hipRTC compiles with.
#define KJ_COMGR_CALLS(X)                                       \
  X(isa_count, , amd_comgr_get_isa_count, size_t*)              \
  X(isa_name,  , amd_comgr_get_isa_name,  size_t, const char**)
// clang-format on

namespace kjit::hip {

// hipDeviceProp_tR0600, the layout since ROCm 6, with only the fields that we read.
struct alignas(8) DeviceProperties {
  std::array<char, 256> name;
  std::array<std::byte, 132> unread_before;
  int multiprocessors;
  std::array<std::byte, 768> unread;
  std::array<char, 256> arch_name;  // gcnArchName
  std::array<std::byte, 56> unread_after;
};

// The markers in a launch's `extra` list.
inline constexpr uintptr_t kLaunchBufferPointer = 1;
inline constexpr uintptr_t kLaunchBufferSize = 2;
inline constexpr uintptr_t kLaunchEnd = 3;

}  // namespace kjit::hip
