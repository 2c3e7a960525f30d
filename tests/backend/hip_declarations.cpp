// Compiles only if our declarations agree with ROCm's headers.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__  // its overloads would hide the C functions
// NOLINTEND(bugprone-reserved-identifier)
#include <hip/hip_runtime_api.h>

#include <string_view>

#include "backend/gpu/api.h"
#include "backend/hip/api.h"
#include "declarations.h"

KJ_GPU_DRIVER_CALLS(KJ_ASSERT_HIP_CALL)
KJ_HIP_RUNTIME_CALLS(KJ_ASSERT_HIP_CALL)
static_assert(std::is_same_v<decltype(hipGetErrorName), const char*(hipError_t)>);

#if __has_include(<hip/hiprtc.h>)
#include <hip/hiprtc.h>
KJ_GPU_COMPILER_CALLS(KJ_ASSERT_HIP_CALL)
#endif
#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
KJ_COMGR_CALLS(KJ_ASSERT_HIP_CALL)
#endif

using namespace kjit::gpu;
using namespace kjit::hip;
static_assert(kErrorNoDevice == hipErrorNoDevice);
static_assert(kCaptureStatusNone == hipStreamCaptureStatusNone);
static_assert(kCaptureModeGlobal == hipStreamCaptureModeGlobal);
static_assert(kCaptureModeRelaxed == hipStreamCaptureModeRelaxed);
static_assert(kStreamNonBlocking == hipStreamNonBlocking);
static_assert(sizeof(DeviceProperties) == sizeof(hipDeviceProp_tR0600));
static_assert(offsetof(DeviceProperties, name) == offsetof(hipDeviceProp_tR0600, name));
static_assert(offsetof(DeviceProperties, multiprocessors) ==
              offsetof(hipDeviceProp_tR0600, multiProcessorCount));
static_assert(offsetof(DeviceProperties, arch_name) == offsetof(hipDeviceProp_tR0600, gcnArchName));

// These are casts to pointers, which no constant expression may hold, so their text is compared.
#define KJ_TEXT(tokens) #tokens
#define KJ_ASSERT_MARKER(ours, theirs)            \
  static_assert(std::string_view(KJ_TEXT(theirs)) \
                    .ends_with(std::string_view("0x00)0x01)0x02)0x03)").substr(5 * (ours), 5)))
KJ_ASSERT_MARKER(kLaunchBufferPointer, HIP_LAUNCH_PARAM_BUFFER_POINTER);
KJ_ASSERT_MARKER(kLaunchBufferSize, HIP_LAUNCH_PARAM_BUFFER_SIZE);
KJ_ASSERT_MARKER(kLaunchEnd, HIP_LAUNCH_PARAM_END);
