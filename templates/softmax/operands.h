// Softmax's tensors by number. The library includes this too.
#pragma once

namespace kj::softmax {

enum Tensor { kX, kOut, kMask, kTensors };

}  // namespace kj::softmax
