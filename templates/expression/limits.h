// What a user's expression may be given. The library includes this too.
#pragma once

namespace kj {

inline constexpr int kMaxExpressionArguments = 8;
inline constexpr int kMaxExpressionTensors = 4;

}  // namespace kj
