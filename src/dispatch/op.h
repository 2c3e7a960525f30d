// The one interface through which the runtime knows an op. What checks and measures one is an OpHarness.
#pragma once

#include <functional>
#include <span>

#include "core/target.h"
#include "dispatch/checked_call.h"
#include "dispatch/choice.h"
#include "dispatch/kernel_spec.h"
#include "dispatch/schema.h"

namespace kjit {

struct Solution {
  Problem problem;
  Choice choice;
};

// Copies from the call's device to the host, once the work ahead of the call is done.
using ReadDevice = std::function<void(void* destination, const void* source, size_t bytes)>;

// Ops are stateless. The members marked "every call" must not allocate, lock or format unless they refuse.
class Op {
 public:
  struct Declaration {
    Schema schema;
    // "dtype" first. A compiled option whose slot none of these has becomes a flag field after them.
    std::span<const Field> fields;
    std::span<const Variant> variants;
    // If not, a call that brings less than workspace_size takes a way that needs none.
    bool needs_workspace = false;
    // The fields along which `tune --generalize` cuts its rules, outermost first. They stand for all the
    // op's extents. By default they are its required integers.
    std::span<const std::string_view> general_axes{};
  };

  explicit Op(const Declaration& declaration);
  virtual ~Op() = default;

  [[nodiscard]] std::string_view name() const { return declared_.schema.name; }
  [[nodiscard]] std::span<const Operand> operands() const { return declared_.schema.operands; }
  [[nodiscard]] std::span<const Field> fields() const { return fields_; }
  [[nodiscard]] std::span<const Variant> variants() const { return declared_.variants; }
  [[nodiscard]] bool needs_workspace() const { return declared_.needs_workspace; }
  [[nodiscard]] std::span<const std::string_view> general_axes() const { return declared_.general_axes; }
  // A bit for each such operand.
  [[nodiscard]] uint32_t required() const { return required_; }
  [[nodiscard]] uint32_t written() const { return written_; }

  // ---- The schema's compiled options ----

  // Every call, before `validate`, which may clear a flag that changes nothing.
  void set_option_flags(kj_options options, Problem& problem) const {
    for_each_bit(options & compiled_options_, [&](int bit) { problem.compiled[option_slots_[bit]] = 1; });
  }
  // The reverse: the options that set the problem's flags.
  [[nodiscard]] kj_options options_of(const Problem& problem) const;
  // Whether the call asks that a row's bits not depend on the rest of the batch.
  [[nodiscard]] bool is_batch_invariant(const Problem& problem) const {
    return (compiled_options_ & KJ_BATCH_INVARIANT) != 0 &&
           problem.compiled[option_slots_[std::countr_zero(kj_options{KJ_BATCH_INVARIANT})]] != 0;
  }
  // Gives a kernel the constant of each row that names one.
  void add_option_constants(const Problem& problem, std::vector<KernelSpec::Constant>& config) const;

  // ---- From a call, or from a description of one, to a problem ----

  // Every call, from CheckedCall's constructor: the required tensors are there, and each is a sound view of a
  // dtype that its row allows. Refuses what else is wrong, and fills in checked.problem.
  virtual void validate(CheckedCall& checked) const = 0;

  // Under the check_indices setting: refuses a length or an index in device memory that a kernel would clamp.
  virtual void check_indices(CheckedCall& /*checked*/, const ReadDevice& /*read*/) const {}

  // Gives unset fields the values they have in a plain call, so that the problem equals that call's.
  virtual void complete(Problem& problem) const = 0;
  // Completes a range. An op that compiles in a class of some size cuts the range where that class changes.
  [[nodiscard]] virtual std::vector<ProblemRange> cover(const ProblemRange& stated) const;

  // ---- From a problem to launches. Only recipes, launch and workspace_size look at sizes. ----

  // Derives the parameters left unset. Returns why the choice cannot serve the problem, or "" if it can.
  [[nodiscard]] virtual std::string legalize(const Problem& problem, const Target& target,
                                             Choice& choice) const = 0;
  // What a tuner should try, legal or not. Each leaves to `legalize` the parameters that follow the
  // width, so that it can stand in a rule for many problems.
  [[nodiscard]] virtual std::vector<Choice> recipes(const Problem& problem, const Target& target) const = 0;
  // For an op that no shipped table knows: what serves where no rule does, the first legal one winning.
  [[nodiscard]] virtual std::vector<Choice> default_choices() const { return {}; }
  // The distinct legal choices that the recipes come to.
  [[nodiscard]] std::vector<Choice> choices(const Problem& problem, const Target& target) const;
  // A wider problem whose kernels also serve this one's calls, if the op has such kernels. Every call
  // once the runtime is past its cap on kernels.
  [[nodiscard]] virtual std::optional<Solution> generic(const Problem& /*problem*/) const {
    return std::nullopt;
  }

  [[nodiscard]] virtual std::vector<KernelSpec> kernels(const Solution& solution) const = 0;
  // Every call.
  virtual void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const = 0;
  // Enough for any choice, at any sizes up to the problem's.
  [[nodiscard]] virtual size_t workspace_size(const Problem& problem, const Target& target) const = 0;
  // What a query answers: enough also for calls with smaller compiled extents, and with any alignment.
  [[nodiscard]] virtual size_t workspace_bound(const Problem& problem, const Target& target) const {
    return workspace_size(problem, target);
  }
  // What a program with this range of calls and this choice may ask for as well, such as prepared operands.
  [[nodiscard]] virtual std::vector<ProblemRange> companions(const ProblemRange& /*range*/,
                                                             const Choice& /*choice*/) const {
    return {};
  }
  // Whether a call with no workspace should pass over this choice, which would fall back on a slow way.
  [[nodiscard]] virtual bool prefers_workspace(const Choice& /*choice*/) const { return false; }

 private:
  Declaration declared_;
  std::vector<Field> fields_;
  kj_options compiled_options_ = 0;
  std::array<uint8_t, 64> option_slots_{};  // of those, by bit
  uint32_t required_ = 0;
  uint32_t written_ = 0;
};

using OpList = std::span<const Op* const>;

std::vector<std::string_view> op_names(OpList ops);

}  // namespace kjit
