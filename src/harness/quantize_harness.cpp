// What `quantize` must compute, and calls to try it on.
#include "harness/quantization_harness.h"
#include "harness/registry.h"
#include "ops/quantize/schema.h"

namespace kjit::quantize {
namespace {

class QuantizeHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    set_rows_and_cols(shape, problem);
  }

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    const auto& has = problem.compiled;
    Layouts layouts(problem, has[kCols], seed);
    Example example;
    const ExampleTensor& x = example.tensors[kX].emplace(layouts.first(has[kDtype]));
    example.tensors[kOut] = layouts.output_over(x, has[kOutDtype]);
    add_quantization(has[kQuantization], kQuantizationSlots, layouts, example);
    return example;
  }

  void reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const override {
    values[kOut] = values[kX];
    apply_quantization(call, kQuantizationSlots, values);
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const double elements = static_cast<double>(problem.sizes[kRows]) * problem.compiled[kCols];
    return {.bytes = elements * static_cast<double>(element_size(problem) + 1), .flops = elements * 2};
  }
};

}  // namespace
}  // namespace kjit::quantize

std::unique_ptr<kjit::OpHarness> kjit::quantize_harness(const Op& op) {
  return std::make_unique<quantize::QuantizeHarness>(op);
}
