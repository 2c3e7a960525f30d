// The one interface behind every op. The runtime, the command and the conformance suite know no other.
#pragma once

#include <span>

#include "core/target.h"
#include "dispatch/call.h"
#include "dispatch/choice.h"
#include "dispatch/example.h"
#include "dispatch/kernel_spec.h"

namespace kjit {

struct Solution {
  Problem problem;
  Choice choice;
};

// Ops are stateless. The members marked "every call" must not allocate, lock or format unless they refuse.
class Op {
 public:
  virtual ~Op() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual std::span<const Operand> operands() const = 0;
  [[nodiscard]] virtual std::span<const Field> fields() const = 0;
  [[nodiscard]] virtual std::span<const Variant> variants() const = 0;

  // ---- From a call, or from a description of one, to a problem ----

  // Every call. Refuses wrong shapes, dtypes, strides and scalars, and does not look at the memory.
  [[nodiscard]] Problem validate(const Call& call) const;
  // Every call. Refuses null, misaligned and overlapping memory. False if there is nothing to write.
  [[nodiscard]] bool check_memory(const Call& call) const;

  // Sets the fields that the shape of the main input, as in `--shape 64x4096`, stands for.
  virtual void apply_shape(std::span<const int64_t> shape, Problem& problem) const = 0;
  // Gives unset fields the values they have in a plain call, so that the problem equals that call's.
  virtual void complete(Problem& problem) const = 0;

  // ---- From a problem to launches. All but `launch` ignore Problem::sizes. ----

  // Derives the parameters left unset. Returns why the choice cannot serve the problem, or "" if it can.
  [[nodiscard]] virtual std::string legalize(const Problem& problem, const Target& target,
                                             Choice& choice) const = 0;
  // The legal choices that are worth timing.
  [[nodiscard]] virtual std::vector<Choice> choices(const Problem& problem, const Target& target) const = 0;
  // A wider problem whose kernels also serve this one's calls, if the op has such kernels. Every call
  // once the runtime is past its cap on kernels.
  [[nodiscard]] virtual std::optional<Solution> generic(const Problem& problem) const = 0;

  [[nodiscard]] virtual std::vector<KernelSpec> kernels(const Solution& solution) const = 0;
  // Every call.
  virtual void launch(const Call& call, const Choice& choice, LaunchSink& sink) const = 0;
  // Enough for any choice, at any sizes up to the problem's.
  [[nodiscard]] virtual size_t workspace_size(const Problem& problem, const Target& target) const = 0;

  // ---- Checking and measuring ----

  // Seed 0 is the plainest call that has this problem. Others vary what the problem leaves open.
  [[nodiscard]] virtual Example example(const Problem& problem, uint64_t seed) const = 0;
  // Computes in fp64, from the inputs in `values`, every output that the call has.
  virtual void reference(const Call& call, Values& values) const = 0;
  [[nodiscard]] virtual Work work(const Problem& problem) const = 0;

 private:
  // Every call. The required tensors are there, and each tensor has passed check_view.
  [[nodiscard]] virtual Problem problem_of(const Call& call) const = 0;
};

using OpList = std::span<const Op* const>;

std::vector<std::string_view> op_names(OpList ops);

}  // namespace kjit
