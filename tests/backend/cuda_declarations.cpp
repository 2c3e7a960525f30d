// Compiles only if our declarations agree with CUDA's headers.
#include <cuda.h>
#include <nvrtc.h>

#include "backend/cuda/api.h"
#include "backend/gpu/api.h"
#include "declarations.h"
#include "device/types.h"

// CUDA 13 points cuEventElapsedTime at a second version, with the same parameters. We bind the first.
KJ_GPU_DRIVER_CALLS(KJ_ASSERT_CUDA_CALL)
KJ_CUDA_DRIVER_CALLS(KJ_ASSERT_CUDA_CALL)
KJ_CUDA_GREEN_CALLS(KJ_ASSERT_CUDA_CALL)
KJ_GPU_COMPILER_CALLS(KJ_ASSERT_CUDA_CALL)
KJ_NVRTC_CALLS(KJ_ASSERT_CUDA_CALL)

using namespace kjit::cuda;
using namespace kjit::gpu;
static_assert(kErrorNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kErrorNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kErrorStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kResourceSm == CU_DEV_RESOURCE_TYPE_SM);
static_assert(offsetof(SmResource, multiprocessors) == offsetof(CUdevResource, sm.smCount));
static_assert(kCaptureStatusNone == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(kCaptureModeGlobal == CU_STREAM_CAPTURE_MODE_GLOBAL);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kAttributeMultiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kAttributeCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kAttributeCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kLaunchProgrammaticSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(kKernelMaxDynamicShared == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kTensorMapOf8Bits == CU_TENSOR_MAP_DATA_TYPE_UINT8);
static_assert(kTensorMapOf16Bits == CU_TENSOR_MAP_DATA_TYPE_UINT16);
static_assert(kTensorMapOfTf32 == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
static_assert(kLaunchClusterDimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(kTensorMapPromote256 == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
static_assert(kTensorMapSwizzle32 == CU_TENSOR_MAP_SWIZZLE_32B);
static_assert(kTensorMapSwizzle64 == CU_TENSOR_MAP_SWIZZLE_64B);
static_assert(kTensorMapSwizzle128 == CU_TENSOR_MAP_SWIZZLE_128B);
static_assert(kTensorMapPromote128 == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(CU_TENSOR_MAP_INTERLEAVE_NONE == 0 && CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE == 0);
static_assert(sizeof(kj::TensorMap) == sizeof(CUtensorMap));
