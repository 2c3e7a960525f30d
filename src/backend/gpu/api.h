// The calls that CUDA's driver and HIP's runtime have in common, and those that NVRTC and hipRTC have.
// The library builds without either SDK; tests/backend/ holds these against both.
//
// Each list is X(member, CUDA's name, HIP's name, parameters...). All return a status, zero for success.
#pragma once

#include <cstddef>

// clang-format off
#define KJ_GPU_DRIVER_CALLS(X)                                                                              \
  X(device_count,     cuDeviceGetCount,        hipGetDeviceCount,       int*)                               \
  X(load_module,      cuModuleLoadData,        hipModuleLoadData,       void**, const void*)                \
  X(get_function,     cuModuleGetFunction,     hipModuleGetFunction,    void**, void*, const char*)         \
  X(launch,           cuLaunchKernel,          hipModuleLaunchKernel,   void*, unsigned, unsigned, unsigned,\
                                               unsigned, unsigned, unsigned, unsigned, void*, void**, void**) \
  X(is_capturing,     cuStreamIsCapturing,     hipStreamIsCapturing,    void*, int*)                        \
  X(swap_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, int*)         \
  X(synchronize,      cuCtxSynchronize,        hipDeviceSynchronize)                                        \
  X(allocate,         cuMemAlloc_v2,           hipMalloc,               void**, size_t)                     \
  X(free,             cuMemFree_v2,            hipFree,                 void*)                              \
  X(upload,           cuMemcpyHtoD_v2,         hipMemcpyHtoD,           void*, const void*, size_t)         \
  X(download,         cuMemcpyDtoH_v2,         hipMemcpyDtoH,           void*, const void*, size_t)         \
  X(queue_download,   cuMemcpyDtoHAsync_v2,    hipMemcpyDtoHAsync,      void*, const void*, size_t, void*)  \
  X(wait_for_stream,  cuStreamSynchronize,     hipStreamSynchronize,    void*)                              \
  X(create_stream,    cuStreamCreate,          hipStreamCreateWithFlags, void**, unsigned)                  \
  X(destroy_stream,   cuStreamDestroy_v2,      hipStreamDestroy,        void*)                              \
  X(begin_capture,    cuStreamBeginCapture_v2, hipStreamBeginCapture,   void*, int)                         \
  X(end_capture,      cuStreamEndCapture,      hipStreamEndCapture,     void*, void**)                      \
  X(instantiate,      cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, void**, void*, unsigned long long) \
  X(launch_graph,     cuGraphLaunch,           hipGraphLaunch,          void*, void*)                       \
  X(destroy_graph,    cuGraphDestroy,          hipGraphDestroy,         void*)                              \
  X(destroy_instance, cuGraphExecDestroy,      hipGraphExecDestroy,     void*)                              \
  X(create_event,     cuEventCreate,           hipEventCreateWithFlags, void**, unsigned)                   \
  X(record_event,     cuEventRecord,           hipEventRecord,          void*, void*)                       \
  X(wait_for_event,   cuEventSynchronize,      hipEventSynchronize,     void*)                              \
  X(elapsed_time,     cuEventElapsedTime,      hipEventElapsedTime,     float*, void*, void*)               \
  X(destroy_event,    cuEventDestroy_v2,       hipEventDestroy,         void*)

#define KJ_GPU_COMPILER_CALLS(X)                                                                            \
  X(create,    nvrtcCreateProgram,     hiprtcCreateProgram,     void**, const char*, const char*, int,      \
                                                                const char**, const char**)                 \
  X(destroy,   nvrtcDestroyProgram,    hiprtcDestroyProgram,    void**)                                     \
  X(compile_program, nvrtcCompileProgram,    hiprtcCompileProgram,    void*, int, const char**)                   \
  X(log_size,  nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, void*, size_t*)                             \
  X(log,       nvrtcGetProgramLog,     hiprtcGetProgramLog,     void*, char*)                               \
  X(code_size, nvrtcGetCUBINSize,      hiprtcGetCodeSize,       void*, size_t*)                             \
  X(code,      nvrtcGetCUBIN,          hiprtcGetCode,           void*, char*)

// For use with these lists, in a struct or beside a SharedLibrary called `library`.
#define KJ_DECLARE_CALL(member, cuda, hip, ...) int (*member)(__VA_ARGS__) = nullptr;
#define KJ_BIND_CUDA_CALL(member, cuda, hip, ...) library.bind(member, #cuda);
#define KJ_BIND_HIP_CALL(member, cuda, hip, ...) library.bind(member, #hip);
// clang-format on

namespace kjit::gpu {

inline constexpr int kErrorNoDevice = 100;
inline constexpr int kCaptureStatusNone = 0;
inline constexpr int kCaptureModeGlobal = 0;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr unsigned kStreamNonBlocking = 1;

}  // namespace kjit::gpu
