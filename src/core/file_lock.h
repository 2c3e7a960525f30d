// An advisory lock that threads, processes and machines share through a file.
#pragma once

#include <chrono>
#include <cstdint>

#include "core/file.h"

namespace kjit {

// It dies with its owner and is waited for only so long, so nothing may depend on it for safety.
// Where the file cannot be made or its file system has no locks, the holder goes ahead without one.
class FileLock {
 public:
  // One file holds any number of independent locks, told apart by `slot`.
  FileLock(const std::string& path, int64_t slot, std::chrono::milliseconds patience);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // Whether another holder outlasted the patience.
  [[nodiscard]] bool timed_out() const { return timed_out_; }

 private:
  FileDescriptor file_;
  int64_t slot_;
  bool timed_out_ = false;
};

}  // namespace kjit
