// The device primitives on NVIDIA GPUs. hip.h and host.h define the same names.
#pragma once

#include "device/types.h"

#define KJ_DEVICE __device__ __forceinline__
// For code that seldom runs: a call keeps it out of its caller's registers and schedule.
#define KJ_COLD __device__ __noinline__
#define KJ_UNROLL _Pragma("unroll")
#define KJ_UNROLL_BY_2 _Pragma("unroll 2")
#define KJ_UNROLL_BY_4 _Pragma("unroll 4")
#define KJ_NO_UNROLL _Pragma("unroll 1")

// Define the entry point `name` for a type that has Args, kThreads and run(args), and maybe kBlocksPerSm. One
// that runs in clusters also has kBlocks.
#define KJ_KERNEL(name, Kernel) KJ_KERNEL_WITH(, name, Kernel)
#define KJ_CLUSTER_KERNEL(name, Kernel) KJ_KERNEL_WITH(__cluster_dims__(Kernel::kBlocks, 1, 1), name, Kernel)
#define KJ_KERNEL_WITH(attributes, name, Kernel)                                                      \
  extern "C" __global__ void attributes __launch_bounds__(Kernel::kThreads, kj::kBlocksPerSm<Kernel>) \
      name(const __grid_constant__ Kernel::Args args) {                                               \
    Kernel::run(args);                                                                                \
  }

namespace kj {

inline constexpr int kWaveSize = 32;

// 0 leaves the registers to ptxas.
template <class Kernel, class = int>
inline constexpr int kBlocksPerSm = 0;
template <class Kernel>
inline constexpr int kBlocksPerSm<Kernel, decltype(+Kernel::kBlocksPerSm)> = Kernel::kBlocksPerSm;

KJ_DEVICE u32 thread_index() { return threadIdx.x; }
KJ_DEVICE u32 block_x() { return blockIdx.x; }
KJ_DEVICE u32 block_y() { return blockIdx.y; }
KJ_DEVICE void sync_block() { __syncthreads(); }

// The block's one instance of T in shared memory, uninitialized.
template <class T>
KJ_DEVICE T& shared() {
  __shared__ T storage;
  return storage;
}

// The same for the one T of a kernel whose spec sets aside kBytes for it, which may be more than 48 KiB.
template <class T, int kBytes>
KJ_DEVICE T& large_shared() {
  static_assert(sizeof(T) <= kBytes);
  // The kernel's other shared memory is padded to this alignment, so it is no stricter than T needs.
  if constexpr (alignof(T) <= 16) {
    extern __shared__ __align__(16) char set_aside[];
    return *reinterpret_cast<T*>(set_aside);
  } else {
    extern __shared__ __align__(1024) char set_aside_for_swizzling[];
    return *reinterpret_cast<T*>(set_aside_for_swizzling);
  }
}

KJ_DEVICE u32 shared_address(const void* address) {
  return static_cast<u32>(__cvta_generic_to_shared(address));
}

// The whole wave must call it.
KJ_DEVICE bool any_in_wave(bool vote) { return __any_sync(~0U, vote) != 0; }

// The value of lane `this lane ^ kDistance`. The whole wave must call it.
template <int kDistance>
KJ_DEVICE float exchange(float value) {
  return __shfl_xor_sync(~0U, value, kDistance);
}

// The value of the first lane in this lane's group of kLanes. The whole wave must call it.
template <int kLanes>
KJ_DEVICE float first_lane(float value) {
  return __shfl_sync(~0U, value, 0, kLanes);
}

// Keeps the loads above it from sinking below the first wait. ptxas moves even volatile loads across
// __syncwarp, but nothing across a profiler event, which costs one issue slot and does nothing else.
KJ_DEVICE void pin_loads() { asm volatile("pmevent 15;" ::: "memory"); }

// Comes before a kernel's first access. Under programmatic dependent launch (PDL) it waits for the kernel
// before, and lets the one after get as far as its own wait. Otherwise it does nothing.
KJ_DEVICE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

KJ_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same bits, unknown to the compiler. ptxas sees through empty assembly, but not that blocks are 1-D.
KJ_DEVICE u32 opaque(u32 word) { return word ^ (blockDim.z >> 1); }

KJ_DEVICE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
// Never fused into a later addition.
KJ_DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
KJ_DEVICE float absolute(float value) { return fabsf(value); }
KJ_DEVICE float logarithm(float value) { return logf(value); }
// Correctly rounded.
KJ_DEVICE float square_root(float value) { return __fsqrt_rn(value); }
// The 32 bits from bit `bits` up, for `bits` below 32.
KJ_DEVICE u32 funnel_shift(u32 low, u32 high, u32 bits) { return __funnelshift_r(low, high, bits); }

KJ_DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

// This and the next take a subnormal for zero.
KJ_DEVICE float rsqrt(float value) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

KJ_DEVICE float approximate_reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// Results below the normal range are zero.
KJ_DEVICE float power_of_two(float value) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}
KJ_DEVICE float exponential(float value) { return power_of_two(value * kLog2OfE); }

// Good to 11 bits.
#define KJ_HARDWARE_TANH
KJ_DEVICE float approximate_tanh(float value) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

// Of a number and a NaN, the number.
KJ_DEVICE float maximum(float a, float b) { return fmaxf(a, b); }

KJ_DEVICE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

KJ_DEVICE float float_from_bits(u32 bits) { return __uint_as_float(bits); }
KJ_DEVICE u32 bits_of(float value) { return __float_as_uint(value); }

// Half kIndex of a word that holds two f16.
template <int kIndex>
KJ_DEVICE float unpack_f16(u32 word) {
  float result;
  if constexpr (kIndex == 0) {
    asm("{ .reg .b16 lo, hi; mov.b32 {lo, hi}, %1; cvt.f32.f16 %0, lo; }" : "=f"(result) : "r"(word));
  } else {
    asm("{ .reg .b16 lo, hi; mov.b32 {lo, hi}, %1; cvt.f32.f16 %0, hi; }" : "=f"(result) : "r"(word));
  }
  return result;
}

KJ_DEVICE u32 pack_f16(float low, float high) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
  asm("{ .reg .b16 lo, hi; cvt.rn.f16.f32 lo, %1; cvt.rn.f16.f32 hi, %2; mov.b32 %0, {lo, hi}; }"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}

#if __CUDA_ARCH__ >= 800
#define KJ_HARDWARE_BF16
KJ_DEVICE u32 pack_bf16(float low, float high) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  return word;
}
#endif

#if __CUDA_ARCH__ >= 890
#define KJ_HARDWARE_E4M3FN
KJ_DEVICE u32 pack_e4m3fn(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

KJ_DEVICE u32 e4m3fn_pair_to_f16(u16 pair) {
  u32 word;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(pair));
  return word;
}
#endif

#define KJ_LOAD_WITH(cache)                                                                      \
  if constexpr (kBytes == 16) {                                                                  \
    asm volatile("ld.global" cache ".v4.b32 {%0, %1, %2, %3}, [%4];"                             \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                \
                 : "l"(address)                                                                  \
                 : "memory");                                                                    \
  } else if constexpr (kBytes == 8) {                                                            \
    asm volatile("ld.global" cache ".v2.b32 {%0, %1}, [%2];"                                     \
                 : "=r"(words[0]), "=r"(words[1])                                                \
                 : "l"(address)                                                                  \
                 : "memory");                                                                    \
  } else if constexpr (kBytes == 4) {                                                            \
    asm volatile("ld.global" cache ".b32 %0, [%1];" : "=r"(words[0]) : "l"(address) : "memory"); \
  } else if constexpr (kBytes == 2) {                                                            \
    asm volatile("ld.global" cache ".u16 %0, [%1];" : "=r"(words[0]) : "l"(address) : "memory"); \
  } else {                                                                                       \
    asm volatile("ld.global" cache ".u8 %0, [%1];" : "=r"(words[0]) : "l"(address) : "memory");  \
  }

// One access of 1, 2, 4, 8 or 16 bytes, at an address aligned to that size.
template <int kBytes, Reuse kReuse>
KJ_DEVICE void load_words(u32* words, const void* address) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kReuse == Reuse::streamed) {
    KJ_LOAD_WITH(".cs.L2::256B")
    return;
  }
#endif
  if constexpr (kReuse != Reuse::normal) {
    KJ_LOAD_WITH(".cs")
  } else {
    KJ_LOAD_WITH("")
  }
}

#define KJ_STORE_WITH(cache)                                                                              \
  if constexpr (kBytes == 16) {                                                                           \
    asm volatile("st.global" cache ".v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]),       \
                 "r"(words[1]), "r"(words[2]), "r"(words[3])                                              \
                 : "memory");                                                                             \
  } else if constexpr (kBytes == 8) {                                                                     \
    asm volatile("st.global" cache ".v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(words[0]), "r"(words[1]) \
                 : "memory");                                                                             \
  } else if constexpr (kBytes == 4) {                                                                     \
    asm volatile("st.global" cache ".b32 [%0], %1;" ::"l"(address), "r"(words[0]) : "memory");            \
  } else if constexpr (kBytes == 2) {                                                                     \
    asm volatile("st.global" cache ".u16 [%0], %1;" ::"l"(address), "r"(words[0]) : "memory");            \
  } else {                                                                                                \
    asm volatile("st.global" cache ".u8 [%0], %1;" ::"l"(address), "r"(words[0]) : "memory");             \
  }

template <int kBytes, Reuse kReuse>
KJ_DEVICE void store_words(void* address, const u32* words) {
  if constexpr (kReuse == Reuse::last_use) {
    KJ_STORE_WITH(".cs")
  } else {
    KJ_STORE_WITH("")
  }
}

#undef KJ_LOAD_WITH
#undef KJ_STORE_WITH

}  // namespace kj
