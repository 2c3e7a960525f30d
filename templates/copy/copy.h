// The yardstick of `kernjit bench`: nothing that reads and writes these bytes can be much faster.
#pragma once

#include "copy/args.h"
#include "device/vector.h"

namespace kj {

struct Copy {
  using Args = CopyArgs;
  static constexpr int kThreads = kCopyThreads;

  static KJ_DEVICE void run(const Args& args) {
    const u64 index = u64{block_x()} * kThreads + thread_index();
    if (index >= args.vectors) return;
    const auto vector =
        Vector<f32, 4>::load<4, Reuse::normal>(static_cast<const f32*>(args.source) + 4 * index);
    vector.store<4, Reuse::normal>(static_cast<f32*>(args.destination) + 4 * index);
  }
};

}  // namespace kj
