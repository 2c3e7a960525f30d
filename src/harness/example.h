// A made-up call for a problem: what `run`, `bench` and the conformance suite launch and check.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/dtype.h"
#include "dispatch/call.h"
#include "dispatch/kernel_spec.h"

namespace kjit {

// An output passes if it meets every bound that is not zero.
struct Tolerance {
  double ulps = 0;         // of each element, in the output's dtype
  double relative_l2 = 0;  // of the whole tensor
  double absolute = 0;     // allowed to each element on top of either
  // The share of elements that may miss `ulps`, though by no more than `exceptional` of the largest.
  double exceptions = 0;
  double exceptional = 0;

  // For a result that was rounded to `dtype` on the way.
  void allow_near_ties(kj_dtype dtype) {
    const double step = unit_in_last_place(dtype, 1);
    if (relative_l2 != 0) relative_l2 = step / 2;
    exceptions = 0.02;
    exceptional = 8 * step;
  }
};

struct ExampleTensor {
  kj_tensor view{};          // `data` is left null
  int64_t misalignment = 0;  // bytes between a well-aligned address and the first element
  bool in_place = false;     // an output that is the first of its operand's `in_place_on`
  double mean = 0;           // of an input's random values
  double deviation = 1;
  double least = -HUGE_VAL;  // that they are clamped to
  double most = HUGE_VAL;
  // What an input holds in place of the value drawn for a position in row-major order.
  std::function<double(int64_t position, double drawn)> value_of{};
  Tolerance tolerance{};  // of an output
  bool is_inout = false;  // an output that starts with values as an input does, and may keep some
};

struct Example {
  std::array<std::optional<ExampleTensor>, kMaxOperands> tensors;
  decltype(Call::scalars) scalars{};
  kj_options options = 0;
};

// Each operand's elements in row-major order.
using Values = std::array<std::vector<double>, kMaxOperands>;

// Lets a reference run a user's code, which exists only as a kernel: one block of `threads` gets a pointer to
// a copy of `data`, and what it leaves there comes back.
using RunOnDevice = std::function<void(const KernelSpec& spec, uint32_t threads, std::span<std::byte> data)>;

// The least that any implementation must do.
struct Work {
  double bytes = 0;
  double flops = 0;
};

}  // namespace kjit
