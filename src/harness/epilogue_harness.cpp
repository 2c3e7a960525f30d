#include "harness/epilogue_harness.h"

#include <cstring>

#include "core/error.h"
#include "epilogue/probe_args.h"

namespace kjit {

void attach_epilogue(int32_t id, const ExpressionSlots& slots, size_t out, uint64_t seed, Example& example) {
  if (id == 0) return;
  static constexpr std::array<double, kj::kMaxExpressionArguments> kArguments{1, 2, 0.5, 3, 1, 2, 0.5, 3};
  const kj_expression& expression = find_epilogue(id);
  example.scalars[slots.handle].pointer = &expression;
  example.scalars[slots.arguments].pointer = kArguments.data();
  ExampleTensor& output = example.tensors[out].value();
  Dice dice(seed);
  for (size_t i = 0; i < expression.tensors.size(); ++i) {
    std::vector<int64_t> shape(output.view.shape, output.view.shape + output.view.rank);
    for (int64_t& extent : shape) extent = dice.sometimes() ? 1 : extent;
    while (!shape.empty() && shape.front() == 1 && dice.sometimes()) shape.erase(shape.begin());
    const kj_dtype dtype = expression.tensors[i].dtype;
    ExampleTensor& tensor = example.tensors[slots.first_tensor + i].emplace(dense_example(dtype, shape));
    tensor.misalignment = dice.below(2) * dtype_size(dtype);
    tensor.mean = dtype == KJ_BOOL ? 0.5 : 1;
    tensor.deviation = 0.25;
  }
  // An epilogue may cancel, which leaves the error of what went into it.
  Tolerance& tolerance = output.tolerance;
  tolerance.absolute = std::max({tolerance.absolute, 2 * tolerance.relative_l2, 2e-5});
}

// An epilogue is defined on f32, so rounding the values for it loses nothing that a kernel has.
void apply_epilogue(const Call& call, const ExpressionSlots& slots, size_t out, Values& values,
                    const RunOnDevice& run) {
  const kj_expression* expression = slots.expression_in(call);
  if (expression == nullptr) return;
  if (!run) fail(KJ_ERROR_INTERNAL, "the reference needs a device to evaluate an epilogue on");
  std::vector<double>& results = values[out];
  kj::epilogue::ProbedElements header{.count = static_cast<int>(results.size())};
  std::ranges::copy(slots.arguments_in(call), header.arguments);

  std::vector<kj::epilogue::ProbedElement> elements(results.size());
  for (size_t at = 0; at < results.size(); ++at) {
    elements[at].value = static_cast<float>(results[at]);
    for (size_t i = 0; i < expression->tensors.size(); ++i) {
      const size_t slot = slots.first_tensor + i;
      elements[at].operands[i] =
          static_cast<float>(values[slot][broadcast_position(*call.tensors[slot], *call.tensors[out], at)]);
    }
  }

  const std::span<std::byte> list = std::as_writable_bytes(std::span(elements));
  std::vector<std::byte> data(sizeof header + list.size());
  std::memcpy(data.data(), &header, sizeof header);
  std::ranges::copy(list, data.begin() + sizeof header);
  KernelSpec probe{
      .name = "epilogue_probe", .files = {"epilogue/probe.h"}, .kernel = "kj::epilogue::Probe<Config>"};
  add_epilogue(expression->id, probe);
  run(probe, kj::epilogue::kProbeThreads, data);
  std::copy(data.begin() + sizeof header, data.end(), list.begin());
  std::ranges::transform(elements, results.begin(), &kj::epilogue::ProbedElement::value);
}

}  // namespace kjit
