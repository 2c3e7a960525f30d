// The launches of one call, some of which other ops' code makes. Each after the first may overlap the end of
// the one before.
#pragma once

#include <utility>

#include "dispatch/call.h"

namespace kjit {

class KernelChain final : public LaunchSink {
 public:
  explicit KernelChain(LaunchSink& sink) : sink_(sink) {}

  // What is submitted to the result runs this one of the call's kernels.
  LaunchSink& next(int kernel) {
    kernel_ = kernel;
    return *this;
  }

  void submit(Launch launch) override {
    launch.kernel = kernel_;
    launch.dependent = std::exchange(follows_, true);
    sink_.submit(launch);
  }
  [[nodiscard]] int multiprocessors() const override { return sink_.multiprocessors(); }

 private:
  LaunchSink& sink_;
  int kernel_ = 0;
  bool follows_ = false;
};

}  // namespace kjit
