// The device primitives on a CPU, where each GPU thread is a fiber. cuda.h documents them.
#pragma once

#include "device/host_abi.h"

extern "C" int dprintf(int file, const char* format, ...);

#define KJ_DEVICE inline
#define KJ_COLD inline
#define KJ_UNROLL
#define KJ_UNROLL_BY_2
#define KJ_UNROLL_BY_4
#define KJ_NO_UNROLL

#define KJ_KERNEL(name, Kernel)                                                                           \
  extern "C" __attribute__((visibility("default"))) void name(const void* args, kj::host::Thread* self) { \
    kj::host::current = self;                                                                             \
    Kernel::run(*static_cast<const Kernel::Args*>(args));                                                 \
  }
#define KJ_CLUSTER_KERNEL KJ_KERNEL

namespace kj {

inline constexpr int kWaveSize = KJ_WAVE_SIZE;

namespace host {

// Other fibers overwrite this while one is suspended, so every wait restores it.
static thread_local Thread* current;

inline const Offer* show_wave(const Offer& own) {
  Thread* self = current;
  const Offer* all = self->show_wave(self, &own);
  current = self;
  return all;
}

inline float read_lane(float offered, u32 lane) {
  return __builtin_bit_cast(float, show_wave({{__builtin_bit_cast(u32, offered)}})[lane].words[0]);
}

inline void sync_cluster() {
  Thread* self = current;
  self->sync_cluster(self);
  current = self;
}

// The instance of T in one of the cluster's blocks.
template <class T>
T& shared_of(u32 block) {
  static char name;
  return *static_cast<T*>(current->shared(current, block, &name, sizeof(T)));
}

inline u32 round_to_f16(float value) {
  const u32 bits = __builtin_bit_cast(u32, value);
  const u32 sign = bits >> 16 & 0x8000;
  const float magnitude = __builtin_fabsf(value);
  if (__builtin_isnan(value)) return 0x7FFF;
  if (magnitude >= 65520.0F) return sign | 0x7C00;
  // Adding 0.5 lets the CPU round a subnormal: the sum's last place is worth 2^-24.
  if (magnitude < 0x1p-14F) return sign | (__builtin_bit_cast(u32, magnitude + 0.5F) & 0x7FF);
  const u32 rebiased = (bits & 0x7FFFFFFF) - ((127 - 15) << 23);
  return sign | (rebiased + 0xFFF + (rebiased >> 13 & 1)) >> 13;
}

}  // namespace host

inline u32 thread_index() { return host::current->index; }
inline u32 block_x() { return host::current->block_x; }
inline u32 block_y() { return host::current->block_y; }

inline void sync_block() {
  host::Thread* self = host::current;
  self->sync_block(self);
  host::current = self;
}

template <class T>
T& shared() {
  return host::shared_of<T>(host::current->block_in_cluster);
}

template <class T, int kBytes>
T& large_shared() {
  static_assert(sizeof(T) <= kBytes, "the type is larger than the variant's shared_bytes");
  return shared<T>();
}

inline bool any_in_wave(bool vote) {
  const host::Offer* all = host::show_wave({{static_cast<u32>(vote)}});
  for (int lane = 0; lane < kWaveSize; ++lane) vote = vote || all[lane].words[0] != 0;
  return vote;
}

template <int kDistance>
float exchange(float value) {
  return host::read_lane(value, (thread_index() % kWaveSize) ^ kDistance);
}

template <int kLanes>
float first_lane(float value) {
  return host::read_lane(value, thread_index() % kWaveSize / kLanes * kLanes);
}

inline void pin_loads() {}
inline void prefetch_to_l2(const void* /*address*/) {}
inline void pdl_wait() {}
inline u32 opaque(u32 word) { return word; }

inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float absolute(float value) { return __builtin_fabsf(value); }
inline float max_or_nan(float a, float b) { return a > b || __builtin_isnan(a) ? a : b; }
inline u32 funnel_shift(u32 low, u32 high, u32 bits) {
  return static_cast<u32>((u64{high} << 32 | low) >> bits);
}
inline float product(float a, float b) { return __builtin_fmaf(a, b, 0.0F); }
inline float maximum(float a, float b) { return __builtin_fmaxf(a, b); }
inline float power_of_two(float value) { return __builtin_exp2f(value); }
inline float exponential(float value) { return power_of_two(value * kLog2OfE); }
inline float logarithm(float value) { return __builtin_logf(value); }
inline float square_root(float value) { return __builtin_sqrtf(value); }
inline float rsqrt(float value) { return 1.0F / __builtin_sqrtf(value); }
inline float approximate_reciprocal(float value) { return 1.0F / value; }
inline u64 multiply_high(u64 a, u64 b) { return static_cast<u64>(static_cast<__uint128_t>(a) * b >> 64); }

inline float float_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }

template <int kIndex>
float unpack_f16(u32 word) {
  const u32 half = word >> (16 * kIndex);
  const u32 sign = (half & 0x8000) << 16;
  const u32 rest = half & 0x7FFF;
  if (rest >= 0x7C00) return float_from_bits(sign | 0x7F800000 | rest << 13);
  if (rest < 0x400) return float_from_bits(sign | bits_of(static_cast<float>(rest) * 0x1p-24F));
  return float_from_bits(sign | ((rest << 13) + ((127 - 15) << 23)));
}

inline u32 pack_f16(float low, float high) {
  return host::round_to_f16(low) | host::round_to_f16(high) << 16;
}

// Ends the process, as a GPU ends its context.
[[noreturn]] inline void fault(const char* why) {
  dprintf(2, "kernjit: a kernel on host %s\n", why);
  __builtin_trap();
}

// A GPU faults on a misaligned access, so the CPU must not forgive one.
template <int kBytes>
void require_aligned(const void* address) {
  if (reinterpret_cast<u64>(address) % kBytes != 0)
    fault("made a vector access that is not aligned to its size");
}

template <int kBytes, Reuse kReuse>
void load_words(u32* words, const void* address) {
  require_aligned<kBytes>(address);
  words[0] = 0;
  __builtin_memcpy(words, address, kBytes);
}

template <int kBytes, Reuse kReuse>
void store_words(void* address, const u32* words) {
  require_aligned<kBytes>(address);
  __builtin_memcpy(address, words, kBytes);
}

}  // namespace kj
