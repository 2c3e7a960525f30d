// cp.async: copies to shared memory that no thread waits for. NVIDIA has it from sm_80, and the host emulates
// it.
#pragma once

#include "device/types.h"

namespace kj {

#ifdef __CUDA_ARCH__

// Starts to copy 8 or 16 bytes, or to zero them. It takes no cache hint: with one, ptxas 13.0 at times emits
// an illegal instruction, where it keeps a part of the shared address in a uniform register.
template <int kBytes>
KJ_DEVICE void cp_async(void* destination, const void* source, bool present) {
  const u32 to = shared_address(destination);
  const u32 bytes = present ? kBytes : 0;
  if constexpr (kBytes == 8) {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 8, %2;" ::"r"(to), "l"(source), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(source), "r"(bytes)
                 : "memory");
  }
}

KJ_DEVICE void cp_async_word(void* destination, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(destination)), "l"(source)
               : "memory");
}

KJ_DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }
KJ_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// For all of this thread's groups but the last kPending.
template <int kPending>
KJ_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

#else

template <int kBytes>
KJ_DEVICE void cp_async(void* destination, const void* source, bool present) {
  u32 words[kBytes / 4] = {};
  if (present) load_words<kBytes, Reuse::normal>(words, source);
  store_words<kBytes, Reuse::normal>(destination, words);
}

KJ_DEVICE void cp_async_commit() {}

template <int kPending>
KJ_DEVICE void cp_async_wait() {}

#endif

}  // namespace kj
