// Keeps a workload file of the problems that a runtime has served. Several processes may share one file.
#pragma once

#include "core/log.h"
#include "runtime/memo.h"
#include "workload/workload.h"

namespace kjit {

// The file is rewritten whenever a call takes a new kernel or doubles a size, so even a killed process
// leaves one that warms all it used. The exact ranges are written on destruction.
class Recorder {
 public:
  Recorder(std::string path, OpList ops, Log log)
      : path_(std::move(path)), ops_(ops.begin(), ops.end()), log_(log) {}
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  // Every call. It takes no lock unless the call is unlike those before.
  void note(Plan& plan, Slot& slot, const Problem& problem);

 private:
  void write();

  std::string path_;
  std::vector<const Op*> ops_;  // with the templates that were loaded after the runtime began
  Log log_;
  std::mutex mutex_;
  std::unordered_map<const Plan*, size_t> positions_;  // in seen_
  Workload seen_;
  bool unwritten_ = false;
  bool warned_ = false;
};

}  // namespace kjit
