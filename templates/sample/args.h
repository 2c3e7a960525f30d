// The arguments of the sampling kernel, and its random bits. The library includes this too.
#pragma once

#include "device/integers.h"

namespace kj::sample {

// A setting for each row: `number`, unless there is a tensor.
struct RealSetting {
  const float* data;
  i64 stride;
  float number;
};

struct IntegerSetting {
  IntegerTensor tensor;
  i64 number;
};

struct Args {
  const void* logits;
  i64 row_stride;
  u32 rows;
  int vocabulary;
  IntegerTensor out;
  float* log_probs;  // or null
  i64 log_prob_stride;
  RealSetting temperature, top_p, min_p;
  IntegerSetting top_k, seeds, offsets;
};

// A counter-based generator: 32 bits for each token, from nothing but a seed, an offset and the token's id.
class RandomBits {
 public:
  constexpr RandomBits(u64 seed, u64 offset) : key_(mixed(mixed(seed) + offset)) {}

  [[nodiscard]] constexpr u32 of(u32 token) const {
    return mixed(mixed(token ^ static_cast<u32>(key_)) + static_cast<u32>(key_ >> 32));
  }

 private:
  // The finalizers of SplitMix64 and of MurmurHash3.
  static constexpr u64 mixed(u64 bits) {
    bits += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
  static constexpr u32 mixed(u32 bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6B;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35;
    return bits ^ bits >> 16;
  }

  u64 key_;
};

}  // namespace kj::sample
