// NVIDIA's driver, opened.
#pragma once

#include <atomic>

#include "backend/cuda/api.h"
#include "backend/gpu/driver.h"

namespace kjit::cuda {

struct CudaDriver final : gpu::Driver {
  KJ_CUDA_DRIVER_CALLS(KJ_DECLARE_CALL)
  KJ_CUDA_GREEN_CALLS(KJ_DECLARE_CALL)
  mutable std::vector<std::atomic<void*>> primary_handles;  // by device

  CudaDriver();

  [[nodiscard]] std::string error_name(int status) const override;
  [[nodiscard]] bool has_green_contexts() const { return version >= 12040; }
  // Whether the stream is a green context's. The null stream is the current context's.
  [[nodiscard]] bool is_green(void* stream) const;
  // Of the whole device.
  [[nodiscard]] Target target_of(int device) const;
};

inline const CudaDriver& cuda() { return gpu::opened<CudaDriver>("cuda"); }

}  // namespace kjit::cuda
