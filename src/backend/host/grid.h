// Runs a kernel's grid on the calling thread: one block at a time, with a fiber for each of its threads.
#pragma once

#include "device/host_abi.h"
#include "dispatch/call.h"

namespace kjit::host {

// Throws if the threads of a wave diverge at a shuffle or a barrier, which a GPU would not report.
void run_grid(kj::host::Entry kernel, const Launch& launch, int wave_size);

// The most shared memory that a block has used in this thread's grids, since this was last asked.
int64_t take_peak_shared_bytes();

}  // namespace kjit::host
