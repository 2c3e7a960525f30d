// Addressing in a paged KV cache.
#pragma once

#include "device/convert.h"

namespace kj::kv {

template <int kPageSize>
struct BlockTable {
  const int* entries;
  i64 stride;  // between sequences
  int pages;   // in the pool

  // Only for a token that the sequence has. The entry comes from device memory, so it is clamped to the pool.
  KJ_DEVICE int page_of(int sequence, u32 token) const {
    return clamp(entries[sequence * stride + token / kPageSize], 0, pages - 1);
  }

  template <class Index>
  static KJ_DEVICE Index slot_in_page(Index token) {
    return token % kPageSize;
  }
};

}  // namespace kj::kv
