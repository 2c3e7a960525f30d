// Measures every legal choice for a workload's problems. The GPU is used only in child processes, so a
// kernel that hangs or faults costs that choice and nothing else. The caller must not have opened it either.
#pragma once

#include <chrono>

#include "offline/journal.h"
#include "offline/warm.h"

namespace kjit {

struct TunedDevice {
  kj_device id;
  Target target;
  int driver;
};

TunedDevice probe_device(kj_device id);

struct TuningRun {
  Settings settings;
  TunedDevice device;
  size_t workers;
  std::chrono::steady_clock::time_point deadline;
  std::chrono::milliseconds patience;  // for one problem
  Progress progress;
};

// Adds to the journal what it lacks, until the deadline. Returns the ranges that it then covers in full.
Workload measure(const Workload& workload, const TuningRun& run, OpList ops, Journal& journal);

}  // namespace kjit
