// K of a convolution's GEMM goes in steps: each tap of a chunk of channels, then the next chunk.
#pragma once

namespace kj::conv {

template <class Config>
inline constexpr int kTaps = Config::kKernelHeight * Config::kKernelWidth;

// Of an output channel's prepared weights.
template <class Config>
inline constexpr int kPositions =
    Config::kWinograd == 0 ? kTaps<Config> : (Config::kWinograd + 2) * (Config::kWinograd + 2);

}  // namespace kj::conv
