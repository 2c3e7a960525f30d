// Keeps fork and exit from cutting through the runtime's slow work.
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

// A job of a thread of our own. Exit waits for it, because compilers tear their globals down then.
class BackgroundScope {
 public:
  BackgroundScope();
  BackgroundScope(const BackgroundScope&) = delete;
  BackgroundScope& operator=(const BackgroundScope&) = delete;
  ~BackgroundScope();

  // False once the process is exiting: the job must not start.
  explicit operator bool() const { return admitted_; }

 private:
  BusyScope busy_;
  bool admitted_;
};

// Starts at 1 and rises in each forked child, where the parent's threads are gone.
uint32_t process_generation();

}  // namespace kjit
