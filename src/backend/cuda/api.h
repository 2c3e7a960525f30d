// The CUDA calls and values that HIP has no twin of, in the form of gpu/api.h.
#pragma once

#include <array>
#include <cstdint>

// clang-format off
#define KJ_CUDA_DRIVER_CALLS(X)                                           \
  X(init,            cuInit,                   , unsigned)                \
  X(get_version,     cuDriverGetVersion,       , int*)                    \
  X(get_error_name,  cuGetErrorName,           , int, const char**)       \
  X(get_name,        cuDeviceGetName,          , char*, int, int)         \
  X(get_attribute,   cuDeviceGetAttribute,     , int*, int, int)          \
  X(retain_primary,  cuDevicePrimaryCtxRetain, , void**, int)             \
  X(current_context, cuCtxGetCurrent,          , void**)                  \
  X(context_id,      cuCtxGetId,               , void*, unsigned long long*) \
  X(context_device,  cuCtxGetDevice,           , int*)                    \
  X(launch_with_attributes, cuLaunchKernelEx,  , const kjit::cuda::LaunchConfig*, void*, void**, void**) \
  X(set_kernel_attribute, cuFuncSetAttribute,  , void*, int, int)         \
  X(encode_tensor_map, cuTensorMapEncodeTiled,   , void*, int, unsigned, void*, const uint64_t*, const uint64_t*, \
                                                 const unsigned*, const unsigned*, int, int, int, int) \
  X(largest_cluster, cuOccupancyMaxPotentialClusterSize, , int*, void*, const kjit::cuda::LaunchConfig*) \
  X(stream_context,  cuStreamGetCtx,           , void*, void**)           \
  X(push_context,    cuCtxPushCurrent_v2,      , void*)                   \
  X(pop_context,     cuCtxPopCurrent_v2,       , void**)

// From CUDA 12.4, which brought green contexts.
#define KJ_CUDA_GREEN_CALLS(X)                                       \
  X(green_context,    cuStreamGetGreenCtx, , void*, void**)          \
  X(context_resource, cuCtxGetDevResource, , void*, kjit::cuda::SmResource*, int)

#define KJ_NVRTC_CALLS(X)                                  \
  X(get_version, nvrtcVersion,              , int*, int*)  \
  X(arch_count,  nvrtcGetNumSupportedArchs, , int*)        \
  X(ptx_size,    nvrtcGetPTXSize,           , void*, size_t*) \
  X(ptx,         nvrtcGetPTX,               , void*, char*) \
  X(get_archs,   nvrtcGetSupportedArchs,    , int*)
// clang-format on

namespace kjit::cuda {

// CUlaunchAttribute, for an attribute whose value is an int.
struct alignas(8) LaunchAttribute {
  int id;
  alignas(8) int value;
  std::array<int, 15> rest_of_union;
};

// CUlaunchConfig
struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// CUdevResource, for a resource of SMs.
struct SmResource {
  std::array<unsigned, 24> unread_before;
  unsigned multiprocessors;
  std::array<unsigned, 11> unread_after;
};

inline constexpr int kErrorNotInitialized = 3;
inline constexpr int kErrorStubLibrary = 34;
inline constexpr int kResourceSm = 1;
inline constexpr int kLaunchClusterDimension = 4;
inline constexpr int kLaunchProgrammaticSerialization = 6;
inline constexpr int kKernelMaxDynamicShared = 8;
inline constexpr int kTensorMapOf8Bits = 0;
inline constexpr int kTensorMapOf16Bits = 1;
inline constexpr int kTensorMapOfTf32 = 11;  // it rounds f32 on the way
inline constexpr int kTensorMapSwizzle32 = 1;
inline constexpr int kTensorMapSwizzle64 = 2;
inline constexpr int kTensorMapSwizzle128 = 3;
inline constexpr int kTensorMapPromote128 = 2;
inline constexpr int kTensorMapPromote256 = 3;
inline constexpr int kAttributeMultiprocessors = 16;
inline constexpr int kAttributeCapabilityMajor = 75;
inline constexpr int kAttributeCapabilityMinor = 76;

}  // namespace kjit::cuda
