// One of AMD's matrix instructions, D += A Bᵀ on 16 x 16 tiles, or the host's emulation of its lanes.
//
// Lane l has row l % 16 of both A and B, and column l % 16 of D. An Instruction has
//   Layout
//   kReplicatesK                   each group of 16 lanes has all of K, and not a share of it
//   group_of(row), slot_of(row)    the group that has this row of D, and the register that it is in
//   words<T>(at_hand)              a lane's words of A in one instruction
//   issue<T>(a, b, d)              on the GPU
#pragma once

#include "mma/m16n16.h"

namespace kj::mma {

#ifdef __AMDGCN__

template <class To, class From>
KJ_DEVICE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

// The low halves of two words side by side, or their high halves.
KJ_DEVICE u32 zip_halves(u32 first, u32 second, bool high) {
  return __builtin_amdgcn_perm(second, first, high ? 0x07060302 : 0x05040100);
}

template <class Instruction, class T, int kWords>
KJ_DEVICE void issue(float* d, const u32 (&a)[kWords], const u32 (&b)[kWords]) {
  constexpr int kSlots = Instruction::Layout::values_in(16);
  Lanes<u32, kWords> a_words;
  Lanes<u32, kWords> b_words;
  Lanes<float, kSlots> sums;
  KJ_UNROLL
  for (int i = 0; i < kWords; ++i) {
    a_words[i] = a[i];
    b_words[i] = b[i];
  }
  KJ_UNROLL
  for (int slot = 0; slot < kSlots; ++slot) sums[slot] = d[slot];
  sums = Instruction::template issue<T>(a_words, b_words, sums);
  KJ_UNROLL
  for (int slot = 0; slot < kSlots; ++slot) d[slot] = sums[slot];
}

#else

inline u32 zip_halves(u32 first, u32 second, bool high) {
  return high ? first >> 16 | (second & 0xFFFF0000) : (first & 0xFFFF) | second << 16;
}

template <class Instruction, class T, int kWords>
void issue(float* d, const u32 (&a)[kWords], const u32 (&b)[kWords]) {
  using Layout = typename Instruction::Layout;
  using Share = Vector<T, kWords * 4 / sizeof(T)>;
  host::Offer own{};
  __builtin_memcpy(own.words, a, sizeof a);
  __builtin_memcpy(own.words + kWords, b, sizeof b);
  const host::Offer* lanes = host::show_wave(own);
  if (Instruction::kReplicatesK && __builtin_memcmp(&own, lanes + Layout::row(0), sizeof own) != 0)
    fault("gave WMMA operands that differ between the halves of a wave");

  const auto share_of = [&](int lane, int operand) {
    Share share;
    __builtin_memcpy(share.words, lanes[lane].words + operand * kWords, sizeof share);
    return share.floats();
  };
  for (int first = 0; first < (Instruction::kReplicatesK ? 16 : Layout::kLanes); first += 16) {
    const auto of_b = share_of(first + Layout::row(0), 1);
    for (int row = 0; row < 16; ++row) {
      if (Instruction::group_of(row) != Layout::lane_in_row()) continue;
      const auto of_a = share_of(first + row, 0);
      for (u32 k = 0; k < sizeof(Share) / sizeof(T); ++k) d[Instruction::slot_of(row)] += of_a[k] * of_b[k];
    }
  }
}

#endif

}  // namespace kj::mma
