// How large a cluster a part of a GPU can place. The driver says so only of a loaded kernel.
#pragma once

#include "backend/cuda/cuda_driver.h"

namespace kjit::cuda {

// An empty kernel, loaded into the current context. Null if the driver cannot compile PTX.
KernelHandle load_cluster_probe(const CudaDriver& api, const Target& target);

// For the stream's context, or with the null stream for the current one: 8, 4, 2, or 1 for no clusters.
int max_cluster_blocks(const CudaDriver& api, const Target& target, KernelHandle probe, void* stream);

}  // namespace kjit::cuda
