// cp.async: copies to shared memory that no thread waits for. NVIDIA has it from sm_80, and the host emulates
// it.
#pragma once

#include "device/types.h"

namespace kj {

#ifdef __CUDA_ARCH__

// The cache hint for what nobody will read again.
KJ_DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// Starts to fill 8 or 16 bytes: with the source's first `present`, and then with zeros.
template <int kBytes>
KJ_DEVICE void cp_async_prefix(void* destination, const void* source, u32 present,
                               Reuse reuse = Reuse::normal) {
  const u32 to = shared_address(destination);
  if constexpr (kBytes == 8) {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 8, %2;" ::"r"(to), "l"(source), "r"(present)
                 : "memory");
  } else if (reuse == Reuse::last_use) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(to),
                 "l"(source), "r"(present), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(source), "r"(present)
                 : "memory");
  }
}

// Starts to copy 16 bytes, or to zero them if `source` is null.
template <Reuse kReuse = Reuse::normal>
KJ_DEVICE void cp_async(void* destination, const void* source) {
  cp_async_prefix<16>(destination, source, source == nullptr ? 0 : 16, kReuse);
}

KJ_DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }
KJ_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// For all of this thread's groups but the last kPending.
template <int kPending>
KJ_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

#else

template <Reuse = Reuse::normal>
void cp_async(void* destination, const void* source) {
  u32 words[4] = {};
  if (source != nullptr) load_words<16, Reuse::normal>(words, source);
  store_words<16, Reuse::normal>(destination, words);
}

inline void cp_async_commit() {}

template <int kPending>
void cp_async_wait() {}

#endif

}  // namespace kj
