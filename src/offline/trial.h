// An op's example on a device: inputs filled, outputs poisoned, every tensor between guard bytes.
#pragma once

#include "harness/harness.h"
#include "runtime/runtime.h"

namespace kjit {

// Where an example's tensor lies in an allocation of its own.
struct Placement {
  size_t bytes;   // of the allocation, guards included
  size_t origin;  // of the element whose indices are all zero
};

Placement place(const ExampleTensor& tensor);

struct Verdict {
  std::string failure;     // empty if every output is within its tolerance and nothing else was written
  double relative_l2 = 0;  // the worst output's distance from the fp64 reference
  bool checked = true;     // false where the outputs were compared with those of the same kernel

  [[nodiscard]] bool passed() const { return failure.empty(); }
};

class Trial {
 public:
  Trial(Device& device, const Op& op, const Example& example, uint64_t seed);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  // Replaces an input's random values. `value_at` takes a position in row-major order.
  void set_input(size_t operand, const std::function<double(int64_t)>& value_at);

  [[nodiscard]] const Call& call() const { return call_; }

  // For a call with a user's code, whose reference takes a kernel too. It comes before the call's launch.
  void prepare_reference(Runtime& runtime);
  // Whether the choice is itself the reference, so that agreeing with that proves nothing.
  [[nodiscard]] bool is_reference(const Choice& choice) const { return choice == reference_choice_; }

  // After the call has been launched. It then puts the memory back as it was, ready for another.
  Verdict judge();
  // Whether the call writes only inout tensors, and the last judge found them as they began.
  [[nodiscard]] bool changed_nothing() const;
  // An output's elements as the last judge found them.
  [[nodiscard]] const std::vector<double>& result(size_t operand) const { return results_[operand]; }

 private:
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    std::vector<std::byte> before;  // what the memory holds ahead of the call
    size_t origin = 0;
  };

  [[nodiscard]] size_t home_of(size_t operand) const;
  void compare(size_t operand, Verdict& verdict) const;

  Device& device_;
  const Op& op_;
  Example example_;
  Call call_{};
  std::shared_ptr<std::byte> workspace_;
  std::array<Buffer, kMaxOperands> buffers_;
  Values expected_;
  Values results_;
  Values initial_;  // of inout tensors
  RunOnDevice run_on_device_;
  std::optional<Choice> reference_choice_;
  bool has_reference_ = false;
};

}  // namespace kjit
