// K of a convolution's GEMM goes in steps: each tap of a chunk of channels, then the next chunk.
#pragma once

#include "conv/args.h"

namespace kj::conv {

template <class Config>
inline constexpr int kFrameTaps = Config::kKernelHeight * Config::kKernelWidth;
template <class Config>
inline constexpr int kTaps = Config::kKernelDepth * kFrameTaps<Config>;

// After an upsample, each phase of the output is a 2 x 2 convolution of its own, over the input as it is.
template <class Config>
inline constexpr int kPhasesOf = Config::kUpsampled ? kPhases : 1;

// Of an output channel's prepared weights.
template <class Config>
inline constexpr int kPositions = Config::kWinograd == 0 ? kTaps<Config> * kPhasesOf<Config>
                                                         : (Config::kWinograd + 2) * (Config::kWinograd + 2);

// How far a tap lies from the kernel's first.
struct Tap {
  int back;
  int down;
  int right;
};

template <class Config>
KJ_DEVICE Tap tap_at(int tap) {
  if constexpr (Config::kKernelDepth == 1)
    return {0, tap / Config::kKernelWidth * Config::kDilationY,
            tap % Config::kKernelWidth * Config::kDilationX};
  return {tap / kFrameTaps<Config> * Config::kDilationZ,
          tap % kFrameTaps<Config> / Config::kKernelWidth * Config::kDilationY,
          tap % Config::kKernelWidth * Config::kDilationX};
}

// The frame of an output image's first tap.
template <class Config>
KJ_DEVICE int first_frame(const Input& input, int image) {
  return Config::kVolume ? image * Config::kStrideZ - input.front : image;
}

}  // namespace kj::conv
