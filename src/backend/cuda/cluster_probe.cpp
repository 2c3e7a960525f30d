#include "backend/cuda/cluster_probe.h"

#include <algorithm>
#include <bit>

#include "backend/gpu/gpu_device.h"

namespace kjit::cuda {

// As PTX, so that it needs neither NVRTC nor a cache entry. Every driver of CUDA 12 takes this version.
KernelHandle load_cluster_probe(const CudaDriver& api, const Target& target) {
  constexpr const char* kPtx =
      ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry kernjit_probe() {\n  ret;\n}\n";
  const gpu::RelaxedCapture relaxed(api);
  void* module = nullptr;
  KernelHandle probe = nullptr;
  const bool loaded =
      api.load_module(&module, kPtx) == 0 && api.get_function(&probe, module, "kernjit_probe") == 0 &&
      api.set_kernel_attribute(probe, kKernelMaxDynamicShared, static_cast<int>(target.shared_bytes())) == 0;
  return loaded ? probe : nullptr;
}

// Each block takes a whole SM, so the answer holds for any kernel. Without an answer, no cluster is safe.
int max_cluster_blocks(const CudaDriver& api, const Target& target, KernelHandle probe, void* stream) {
  const LaunchConfig config{{kMaxClusterBlocks, 1, 1},
                            {kMaxBlockThreads, 1, 1},
                            static_cast<unsigned>(target.shared_bytes()),
                            stream,
                            nullptr,
                            0};
  const gpu::RelaxedCapture relaxed(api);
  int blocks = 0;
  if (probe == nullptr || api.largest_cluster(&blocks, probe, &config) != 0) return 1;
  blocks = std::max(std::min({blocks, target.multiprocessors, kMaxClusterBlocks}), 1);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(blocks)));
}

}  // namespace kjit::cuda
