// What checks and measures an op: made-up calls, their right answers, and the least work that they take.
// The command and the tests link this. An engine's library does not.
#pragma once

#include <memory>

#include "dispatch/op.h"
#include "harness/example.h"

namespace kjit {

class OpHarness {
 public:
  explicit OpHarness(const Op& op) : op_(op) {}
  virtual ~OpHarness() = default;

  // Sets the fields that the shape of the main input, as in `--shape 64x4096`, stands for.
  virtual void apply_shape(std::span<const int64_t> shape, Problem& problem) const = 0;
  // Why no call has this problem, as with more distinct indices than their table has rows, or "" if one does.
  [[nodiscard]] virtual std::string why_no_example(const Problem& /*problem*/) const { return ""; }
  // Seed 0 is the plainest call that has this problem. Others vary what the problem leaves open.
  // example_of() adds the bits of the compiled options.
  [[nodiscard]] virtual Example example(const Problem& problem, uint64_t seed) const = 0;
  // A problem that a choice serves with like kernels, and that is small enough for the reference.
  [[nodiscard]] virtual Problem stand_in(const Problem& problem) const;
  // The choice whose outputs stand for the reference, if the op has none of its own.
  [[nodiscard]] virtual std::optional<Choice> reference_choice() const { return std::nullopt; }
  // Computes in fp64, from the inputs in `values`, every output that the call has. `run` is for the user's
  // code that a call may bring.
  virtual void reference(const Call& call, Values& values, const RunOnDevice& run) const = 0;
  [[nodiscard]] virtual Work work(const Problem& problem) const = 0;

 protected:
  // For apply_shape. It refuses a value that the field cannot hold.
  void set_field(std::string_view name, int64_t value, Problem& problem) const;
  // The last axis is `cols`, and the product of the others is `rows`.
  void set_rows_and_cols(std::span<const int64_t> shape, Problem& problem) const;

  const Op& op_;
};

std::unique_ptr<OpHarness> harness_of(const Op& op);

Example example_of(const Problem& problem, uint64_t seed = 0);
inline Problem stand_in_for(const Problem& problem) { return harness_of(*problem.op)->stand_in(problem); }
inline Work work_of(const Problem& problem) { return harness_of(*problem.op)->work(problem); }

}  // namespace kjit
