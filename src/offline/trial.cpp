#include "offline/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "core/dtype.h"
#include "core/error.h"
#include "core/tensor.h"
#include "core/text.h"

namespace kjit {
namespace {

// A NaN in every dtype, so a stray read spoils the result, and not one that a kernel would write.
constexpr std::byte kPoison{0xFF};
constexpr size_t kGuardBytes = 256;

// Arithmetic on a CPU hands a quiet NaN's bits on, so a stray `x[i] *= 2` would leave no mark on one.
void make_signalling(std::span<std::byte> poisoned_f32) {
  for (size_t i = 2; i < poisoned_f32.size(); i += sizeof(float)) poisoned_f32[i] = std::byte{0xBF};
}

bool same_class(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

// A reference runs its one kernel for each row, so the kernel and the memory are kept.
class DeviceRunner {
 public:
  DeviceRunner(Runtime& runtime, Device& device) : store_(runtime.store()), device_(device) {}

  void operator()(const KernelSpec& spec, uint32_t threads, std::span<std::byte> data) {
    if (kernel_ == nullptr) kernel_ = store_.load(device_, specialize(spec, device_.target()), true);
    if (kernel_ == nullptr) {
      fail(KJ_ERROR_UNAVAILABLE, "checking a user's code takes a compiler: {}",
           store_.compiler(device_.target().backend).why_missing());
    }
    if (capacity_ < data.size()) {
      capacity_ = data.size();
      memory_ = device_.allocate(capacity_);
    }
    std::byte* address = memory_.get();
    device_.upload(address, data.data(), data.size());
    device_.launch(kernel_,
                   {.blocks = {1, 1},
                    .threads = threads,
                    .args = static_cast<const void*>(&address),
                    .args_size = sizeof address},
                   nullptr);
    device_.download(data.data(), address, data.size());
  }

 private:
  KernelStore& store_;
  Device& device_;
  KernelHandle kernel_ = nullptr;
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
};

}  // namespace

Placement place(const ExampleTensor& tensor) {
  const kj_tensor& view = tensor.view;
  int64_t below = 0;
  int64_t above = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    (view.strides[axis] < 0 ? below : above) += std::abs(view.strides[axis]) * (view.shape[axis] - 1);
  }
  const auto padded = [&](int64_t elements) {
    return (elements * dtype_size(view.dtype) / kGuardBytes + 2) * kGuardBytes;
  };
  return {padded(below) + padded(above), padded(below) + tensor.misalignment};
}

Trial::Trial(Device& device, const Op& op, const Example& example, uint64_t seed)
    : device_(device), op_(op), example_(example) {
  std::mt19937_64 random(seed);
  call_.scalars = example.scalars;
  call_.options = example.options;
  for (size_t operand = 0; operand < op.operands().size(); ++operand) {
    std::optional<ExampleTensor>& tensor = example_.tensors[operand];
    if (!tensor) continue;
    Buffer& buffer = buffers_[home_of(operand)];
    if (!buffer.memory) {  // an output in place may come before or after its input
      const Placement placement = place(*tensor);
      buffer = {device.allocate(placement.bytes), std::vector(placement.bytes, kPoison), placement.origin};
      if (tensor->is_inout && tensor->view.dtype == KJ_F32) make_signalling(buffer.before);
    }
    tensor->view.data = buffer.memory.get() + buffer.origin;
    call_.tensors[operand] = &tensor->view;
    if (op.operands()[operand].access == Operand::Access::read || tensor->is_inout) {
      std::normal_distribution normal(tensor->mean, tensor->deviation);
      set_input(operand, [&](int64_t position) {
        const double drawn = std::clamp(normal(random), tensor->least, tensor->most);
        return tensor->value_of ? tensor->value_of(position, drawn) : drawn;
      });
    } else {
      device.upload(buffer.memory.get(), buffer.before.data(), buffer.before.size());
    }
  }

  call_.workspace_size = op.workspace_size(CheckedCall(op, call_).problem, device.target());
  if (call_.workspace_size == 0) return;
  workspace_ = device.allocate(call_.workspace_size);
  call_.workspace = workspace_.get();
  device.upload(call_.workspace, std::vector(call_.workspace_size, kPoison).data(), call_.workspace_size);
}

size_t Trial::home_of(size_t operand) const {
  const std::optional<ExampleTensor>& tensor = example_.tensors[operand];
  return tensor && tensor->in_place ? op_.operands()[operand].in_place_on[0] : operand;
}

void Trial::set_input(size_t operand, const std::function<double(int64_t)>& value_at) {
  const kj_tensor& view = *call_.tensors[operand];
  Buffer& buffer = buffers_[operand];
  std::vector<double>& values = expected_[operand];
  values.clear();
  values.reserve(element_count(view));
  for_each_offset(view, [&](int64_t offset) {
    std::byte* element = buffer.before.data() + buffer.origin + offset * dtype_size(view.dtype);
    write_element(view.dtype, element, value_at(std::ssize(values)));
    values.push_back(read_element(view.dtype, element));
  });
  device_.upload(buffer.memory.get(), buffer.before.data(), buffer.before.size());
  if (op_.operands()[operand].access == Operand::Access::write) initial_[operand] = values;
  has_reference_ = false;
}

void Trial::prepare_reference(Runtime& runtime) {
  run_on_device_ = DeviceRunner(runtime, device_);
  std::optional<Choice> choice = harness_of(op_)->reference_choice();
  if (!choice) return;
  const Problem problem = CheckedCall(op_, call_).problem;
  if (const std::string why = op_.legalize(problem, device_.target(), *choice); !why.empty()) {
    refuse("the reference variant cannot serve {}: {}", describe(problem), why);
  }
  reference_choice_ = choice;
  launch(device_, op_, call_, *choice, runtime.load(device_, {problem, *choice}));
  has_reference_ = true;
  for_each_bit(op_.written(), [&](int output) { expected_[output].clear(); });
  if (const Verdict verdict = judge(); !verdict.passed())
    refuse("the reference variant is faulty: {}", verdict.failure);
  for_each_bit(op_.written(), [&](int output) {
    expected_[output] = results_[output];
    // An output starts as NaNs, and two variants that both left it so would agree.
    if (std::ranges::none_of(results_[output], [](double value) { return std::isnan(value); })) return;
    refuse("the reference variant leaves a NaN in {}, or a part of it unwritten",
           op_.operands()[output].name);
  });
}

bool Trial::changed_nothing() const { return results_ == initial_; }

Verdict Trial::judge() {
  std::vector<size_t> outputs;
  for (size_t operand = 0; operand < op_.operands().size(); ++operand) {
    if (call_.tensors[operand] != nullptr && op_.operands()[operand].access == Operand::Access::write) {
      outputs.push_back(operand);
    }
  }
  if (!std::exchange(has_reference_, true)) {
    for (const size_t output : outputs) expected_[output].clear();
    harness_of(op_)->reference(call_, expected_, run_on_device_);
  }

  Verdict verdict;
  for (size_t home = 0; home < buffers_.size(); ++home) {
    const Buffer& buffer = buffers_[home];
    if (!buffer.memory) continue;
    std::vector<std::byte> after(buffer.before.size());
    device_.download(after.data(), buffer.memory.get(), after.size());
    device_.upload(buffer.memory.get(), buffer.before.data(), buffer.before.size());

    // With the outputs' elements taken out, the rest must be as it was.
    for (const size_t output : outputs) {
      if (home_of(output) != home) continue;
      const kj_tensor& view = *call_.tensors[output];
      results_[output].clear();
      for_each_offset(view, [&](int64_t offset) {
        const size_t at = buffer.origin + offset * dtype_size(view.dtype);
        results_[output].push_back(read_element(view.dtype, &after[at]));
        std::memcpy(&after[at], &buffer.before[at], dtype_size(view.dtype));
      });
      compare(output, verdict);
    }
    if (std::memcmp(after.data(), buffer.before.data(), after.size()) != 0) {
      verdict.failure =
          format("memory in or around {} was written that is no output's", op_.operands()[home].name);
    }
  }
  return verdict;
}

void Trial::compare(size_t operand, Verdict& verdict) const {
  const std::string_view name = op_.operands()[operand].name;
  const kj_dtype dtype = call_.tensors[operand]->dtype;
  const Tolerance tolerance = example_.tensors[operand].value_or(ExampleTensor{}).tolerance;
  const std::vector<double>& expected = expected_[operand];
  double largest = 0;
  for (const double value : expected) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  }
  double exceptions_left = std::ceil(tolerance.exceptions * static_cast<double>(expected.size()));
  double error_squares = 0;
  double value_squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double got = results_[operand][i];
    // What both left as it was would dilute the error of a few rows written into a large cache.
    if (!initial_[operand].empty() && got == initial_[operand][i] && got == expected[i]) continue;
    const double error = std::abs(got - expected[i]);
    const double usual = tolerance.ulps * unit_in_last_place(dtype, expected[i]) + tolerance.absolute;
    bool close = std::isfinite(error) ? tolerance.ulps == 0 || error <= usual : same_class(got, expected[i]);
    if (!close && error <= usual + tolerance.exceptional * largest) close = --exceptions_left >= 0;
    if (!close && verdict.passed()) {
      verdict.failure = format("{}: element {} is {}, not {}", name, i, got, expected[i]);
    }
    if (!std::isfinite(error)) continue;
    error_squares += error * error;
    value_squares += expected[i] * expected[i];
  }
  const double relative = error_squares == 0 ? 0 : std::sqrt(error_squares / value_squares);
  const double allowed = tolerance.relative_l2 * std::sqrt(value_squares) +
                         tolerance.absolute * std::sqrt(static_cast<double>(expected.size()));
  if (tolerance.relative_l2 != 0 && std::sqrt(error_squares) > allowed && verdict.passed()) {
    verdict.failure =
        format("{}: the relative L2 error is {:.3g}, above {:.3g}", name, relative, tolerance.relative_l2);
  }
  verdict.relative_l2 = std::max(verdict.relative_l2, relative);
}

}  // namespace kjit
