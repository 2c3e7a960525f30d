// Softmax's tensors by number. The library includes this too.
#pragma once

namespace kj::softmax {

enum Tensor { kX, kOut, kMask, kTensors };  // NOLINT(performance-enum-size)

}  // namespace kj::softmax
