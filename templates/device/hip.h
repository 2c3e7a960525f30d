// The device primitives on AMD GPUs, from the compiler's builtins alone. cuda.h documents them.
#pragma once

#include "device/types.h"

#define KJ_DEVICE __attribute__((device, always_inline)) inline
#define KJ_COLD KJ_DEVICE  // a call would copy the kernel's arguments to scratch
#define KJ_UNROLL _Pragma("unroll")
#define KJ_UNROLL_BY_2 _Pragma("unroll 2")
#define KJ_UNROLL_BY_4 _Pragma("unroll 4")
#define KJ_NO_UNROLL _Pragma("nounroll")

#define KJ_KERNEL(name, Kernel)                                                                      \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(Kernel::kThreads, Kernel::kThreads), \
                            amdgpu_waves_per_eu(kj::kWavesPerSimd<Kernel>))) void                    \
  name(const Kernel::Args args) {                                                                    \
    Kernel::run(args);                                                                               \
  }

namespace kj {

// 64 on gfx9; later generations default to 32.
inline constexpr int kWaveSize = KJ_WAVE_SIZE;

// The least that a kernel's registers must leave room for. 0 leaves them to the compiler.
template <class Kernel, class = int>
inline constexpr int kWavesPerSimd = 0;
template <class Kernel>
inline constexpr int kWavesPerSimd<Kernel, decltype(+Kernel::kWavesPerSimd)> = Kernel::kWavesPerSimd;

KJ_DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
KJ_DEVICE u32 block_x() { return __builtin_amdgcn_workgroup_id_x(); }
KJ_DEVICE u32 block_y() { return __builtin_amdgcn_workgroup_id_y(); }

KJ_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <class T>
KJ_DEVICE T& shared() {
  static __attribute__((shared)) T storage;
  return storage;
}

template <class T, int kBytes>
KJ_DEVICE T& large_shared() {
  static_assert(sizeof(T) <= kBytes);
  return shared<T>();
}

#if KJ_WAVE_SIZE == 64
KJ_DEVICE bool any_in_wave(bool vote) { return __builtin_amdgcn_ballot_w64(vote) != 0; }
#else
KJ_DEVICE bool any_in_wave(bool vote) { return __builtin_amdgcn_ballot_w32(vote) != 0; }
#endif

KJ_DEVICE float float_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
KJ_DEVICE u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }

// Within each 32 lanes, reads lane (own & kKeep) ^ kFlip.
template <int kKeep, int kFlip>
KJ_DEVICE float swizzle(float value) {
  return float_from_bits(__builtin_amdgcn_ds_swizzle(bits_of(value), kKeep | kFlip << 10));
}

// Within each four lanes, lane i reads the one that bits 2i and 2i + 1 of kLanes name. It needs no LDS trip.
template <int kLanes>
KJ_DEVICE float permute_quad(float value) {
  return float_from_bits(__builtin_amdgcn_update_dpp(0U, bits_of(value), kLanes, 0xF, 0xF, true));
}

template <int kDistance>
KJ_DEVICE float exchange(float value) {
  if constexpr (kDistance == 1) {
    return permute_quad<0b10'11'00'01>(value);
  } else if constexpr (kDistance == 2) {
    return permute_quad<0b01'00'11'10>(value);
  } else if constexpr (kDistance < 32) {
    return swizzle<31, kDistance>(value);
  } else {
    const u32 lane = (thread_index() % kWaveSize) ^ kDistance;
    return float_from_bits(__builtin_amdgcn_ds_bpermute(4 * lane, bits_of(value)));
  }
}

template <int kLanes>
KJ_DEVICE float first_lane(float value) {
  if constexpr (kLanes == kWaveSize) {
    return float_from_bits(__builtin_amdgcn_readfirstlane(bits_of(value)));
  } else {
    return swizzle<32 - kLanes, 0>(value);
  }
}

KJ_DEVICE void pin_loads() { __builtin_amdgcn_sched_barrier(0); }
KJ_DEVICE void prefetch_to_l2(const void* /*address*/) {}

KJ_DEVICE void pdl_wait() {}

KJ_DEVICE u32 opaque(u32 word) {
  asm("" : "+v"(word));
  return word;
}

KJ_DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
KJ_DEVICE float absolute(float value) { return __builtin_fabsf(value); }
KJ_DEVICE float max_or_nan(float a, float b) { return a > b || __builtin_isnan(a) ? a : b; }
KJ_DEVICE u32 funnel_shift(u32 low, u32 high, u32 bits) {
  return static_cast<u32>((u64{high} << 32 | low) >> bits);
}
KJ_DEVICE float product(float a, float b) { return __builtin_fmaf(a, b, 0.0F); }
KJ_DEVICE float maximum(float a, float b) { return __builtin_fmaxf(a, b); }
KJ_DEVICE float power_of_two(float value) { return __builtin_amdgcn_exp2f(value); }
KJ_DEVICE float exponential(float value) { return power_of_two(value * kLog2OfE); }
KJ_DEVICE float logarithm(float value) { return __builtin_logf(value); }
KJ_DEVICE float square_root(float value) { return __builtin_sqrtf(value); }
KJ_DEVICE float approximate_reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }
KJ_DEVICE u64 multiply_high(u64 a, u64 b) {
  return static_cast<u64>(static_cast<unsigned __int128>(a) * b >> 64);
}

KJ_DEVICE float rsqrt(float value) { return __builtin_amdgcn_rsqf(value); }

template <class T, int N>
using Lanes = T __attribute__((ext_vector_type(N)));

template <int kIndex>
KJ_DEVICE float unpack_f16(u32 word) {
  return __builtin_bit_cast(Lanes<_Float16, 2>, word)[kIndex];
}

KJ_DEVICE u32 pack_f16(float low, float high) {
  return __builtin_bit_cast(u32, Lanes<_Float16, 2>{static_cast<_Float16>(low), static_cast<_Float16>(high)});
}

#if defined(__gfx950__) || defined(__gfx1250__) || defined(__gfx1251__)
#define KJ_HARDWARE_BF16
KJ_DEVICE u32 pack_bf16(float low, float high) {
  return __builtin_bit_cast(u32, __builtin_convertvector(Lanes<float, 2>{low, high}, Lanes<__bf16, 2>));
}
#endif

// Pointers inside an argument struct are not known to be global, and a flat access also waits on LDS.
template <class T>
using Global = __attribute__((address_space(1))) T;

template <class T, Reuse kReuse>
KJ_DEVICE T load_global(const void* address) {
  const auto* source = (const Global<T>*)address;
  if constexpr (kReuse != Reuse::normal) return __builtin_nontemporal_load(source);
  return *source;
}

template <class T, Reuse kReuse>
KJ_DEVICE void store_global(void* address, T value) {
  auto* destination = (Global<T>*)address;
  if constexpr (kReuse != Reuse::normal) return __builtin_nontemporal_store(value, destination);
  *destination = value;
}

template <int kBytes, Reuse kReuse>
KJ_DEVICE void load_words(u32* words, const void* address) {
  if constexpr (kBytes < 4) {
    words[0] = load_global<Choose<kBytes == 1, u8, u16>, kReuse>(address);
  } else {
    const auto loaded = load_global<Lanes<u32, kBytes / 4>, kReuse>(address);
    KJ_UNROLL
    for (int i = 0; i < kBytes / 4; ++i) words[i] = loaded[i];
  }
}

template <int kBytes, Reuse kReuse>
KJ_DEVICE void store_words(void* address, const u32* words) {
  if constexpr (kBytes < 4) {
    store_global<Choose<kBytes == 1, u8, u16>, kReuse>(address, words[0]);
  } else {
    Lanes<u32, kBytes / 4> stored;
    KJ_UNROLL
    for (int i = 0; i < kBytes / 4; ++i) stored[i] = words[i];
    store_global<decltype(stored), kReuse>(address, stored);
  }
}

}  // namespace kj
