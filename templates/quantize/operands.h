// The tensors of `quantize` by number. The library includes this too.
#pragma once

namespace kj::quantize {

enum Tensor { kX, kOut, kDynamicScales, kStaticScale, kTensors };

}  // namespace kj::quantize
