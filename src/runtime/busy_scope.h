// Keeps a fork from cutting through the runtime's slow work.
#pragma once

#include <cstdint>

namespace kjit {

// Every lock of the runtime is taken, and every compile and load made, inside one of these. A fork waits
// for all to end, so that no child inherits a lock of ours or of a compiler's. Scopes may nest.
class BusyScope {
 public:
  BusyScope();
  BusyScope(const BusyScope&) = delete;
  BusyScope& operator=(const BusyScope&) = delete;
  ~BusyScope();
};

// Starts at 1 and rises in each forked child, where the parent's threads are gone.
uint32_t process_generation();

}  // namespace kjit
