// The ways to scale a quantized output. The library includes this too.
#pragma once

namespace kj::epilogue {

enum Quantization { kUnquantized, kStatic, kPerToken, kPerGroupOf64, kPerGroupOf128 };

// The columns that share a dynamic scale, or 0 if a whole row does, or none.
template <int kQuantization>
inline constexpr int kScaleGroup = kQuantization == kPerGroupOf64    ? 64
                                   : kQuantization == kPerGroupOf128 ? 128
                                                                     : 0;

}  // namespace kj::epilogue
