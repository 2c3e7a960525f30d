#pragma once

#include <string>

#ifdef KERNJIT_HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace kjit {

// A named range on a profiler's timeline, if NVTX's header was installed when the library was built.
class TraceRange {
 public:
#ifdef KERNJIT_HAVE_NVTX
  explicit TraceRange(const std::string& name) {
    // Left to itself, NVTX starts up through plain stores that another thread may read meanwhile.
    [[maybe_unused]] static const bool started = (nvtxInitialize(nullptr), true);
    nvtxRangePushA(name.c_str());
  }
  ~TraceRange() { nvtxRangePop(); }
#else
  explicit TraceRange(const std::string& /*name*/) {}
#endif
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
};

}  // namespace kjit
