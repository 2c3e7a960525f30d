// Sizes that several ops plan their blocks and workspaces by.
#pragma once

#include <cstdint>

namespace kjit {

inline constexpr int64_t kRegistersPerSm = 1 << 16;
inline constexpr int64_t kSwizzleBytes = 128;                   // of a row of a tile that TMA fills
inline constexpr int64_t kHopperSharedBytes = (227 - 1) << 10;  // for a block's tiles, beside its barriers

inline constexpr int64_t kPartAlignment = 256;       // of each part of a workspace
inline constexpr int64_t kMaxSplitBytes = 24 << 20;  // of split-K's partials

}  // namespace kjit
