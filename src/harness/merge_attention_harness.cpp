// What merge_attention must compute, and calls to try it on.
#include <numeric>

#include "core/error.h"
#include "harness/example_parts.h"
#include "harness/registry.h"
#include "ops/merge_attention/merge_attention.h"

namespace kjit::merge_attention {
namespace {

using Extents = std::vector<int64_t>;

class Maker {
 public:
  Maker(const Problem& problem, uint64_t seed) : has_(problem.compiled), dice_(seed), varied_(seed != 0) {
    rows_ = {problem.sizes[kRows]};
    for (int64_t splits = dice_.below(kj::merge_attention::kRowAxes); splits > 0; --splits) {
      const int64_t extent = std::gcd(rows_[0], 2 + dice_.below(11));
      rows_[0] /= extent;
      rows_.push_back(extent);
    }
    stack_ = rows_;
    if (has_[kStacked] != 0) stack_.insert(stack_.begin(), problem.sizes[kParts]);
  }

  Example make() {
    add_part(kA, kLseA, has_[kDtype], stack_, 3);
    if (has_[kStacked] == 0) add_part(kB, kLseB, has_[kBDtype], rows_, 4);
    add_output(kOut, kA, heads(has_[kOutDtype], rows_), tolerance_of(has_[kOutDtype]));
    if (!varied_ || dice_.sometimes())
      add_output(kLse, kLseA, shuffled(KJ_F32, rows_, 1), {.ulps = 4, .absolute = 2e-6});
    return example_;
  }

 private:
  // The axes lie in memory in any order, and the fastest has stride `step`.
  ExampleTensor shuffled(kj_dtype dtype, const Extents& shape, int64_t step) {
    Extents axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    ExampleTensor tensor = dense_example(dtype, shape);
    while (!axes.empty()) {
      const auto axis = axes.end() - 1 - dice_.below(std::ssize(axes));
      tensor.view.strides[*axis] = step;
      step *= shape[*axis];
      axes.erase(axis);
    }
    return tensor;
  }

  ExampleTensor heads(kj_dtype dtype, const Extents& rows) {
    ExampleTensor tensor = shuffled(dtype, rows, has_[kHeadDim] + 8 * dice_.below(3));
    tensor.view.shape[tensor.view.rank] = has_[kHeadDim];
    tensor.view.strides[tensor.view.rank++] = 1;
    tensor.misalignment = has_[kAligned] != 0 ? 0 : dtype_size(dtype);
    return tensor;
  }

  // In a varied call one row in `period` had no keys, and its output is NaN.
  void add_part(size_t out, size_t lse, kj_dtype dtype, const Extents& rows, int64_t period) {
    ExampleTensor& values = example_.tensors[out].emplace(heads(dtype, rows));
    ExampleTensor& sums = example_.tensors[lse].emplace(shuffled(KJ_F32, rows, 1));
    sums.deviation = 2;
    if (!varied_) return;
    const auto is_empty = [period](int64_t row) { return (row + row / 7) % period == 1; };
    values.value_of = [is_empty, head_dim = has_[kHeadDim]](int64_t position, double drawn) {
      return is_empty(position / head_dim) ? std::nan("") : drawn;
    };
    sums.value_of = [is_empty](int64_t row, double drawn) {
      return is_empty(row) ? std::copysign(HUGE_VAL, drawn) : drawn;
    };
  }

  void add_output(size_t operand, size_t partner, ExampleTensor tensor, const Tolerance& tolerance) {
    const ExampleTensor& input = example_.tensors[partner].value();
    if (has_[kStacked] == 0 && input.view.dtype == tensor.view.dtype && dice_.sometimes())
      tensor = {.view = input.view, .misalignment = input.misalignment, .in_place = true};
    example_.tensors[operand].emplace(tensor).tolerance = tolerance;
  }

  const decltype(Problem::compiled)& has_;
  Dice dice_;
  bool varied_;
  Extents rows_;
  Extents stack_;
  Example example_;
};

class MergeHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    if (shape.size() != 2) refuse("{} is not rows x head_dim", format_extents(shape));
    set_field("rows", shape[0], problem);
    set_field("head_dim", shape[1], problem);
    set_field("parts", 2, problem);
  }

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    return Maker(problem, seed).make();
  }

  void reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const override {
    const kj_tensor& out = *call.tensors[kOut];
    const size_t head_dim = out.shape[out.rank - 1];
    const size_t rows = element_count(out) / head_dim;
    // With b after a, a pair is a stack of two.
    std::vector<double> outs = values[kA];
    std::vector<double> lses = values[kLseA];
    outs.insert(outs.end(), values[kB].begin(), values[kB].end());
    lses.insert(lses.end(), values[kLseB].begin(), values[kLseB].end());

    values[kOut].assign(rows * head_dim, 0);
    for (size_t row = 0; row < rows; ++row) {
      std::vector<size_t> parts;
      for (size_t part = row; part < lses.size(); part += rows) {
        if (!std::isinf(lses[part])) parts.push_back(part);
      }
      double max = -HUGE_VAL;
      double sum = 0;
      for (const size_t part : parts) max = std::max(max, lses[part]);
      for (const size_t part : parts) sum += std::exp(lses[part] - max);
      for (const size_t part : parts) {
        const double weight = std::exp(lses[part] - max) / sum;
        for (size_t i = 0; i < head_dim; ++i)
          values[kOut][row * head_dim + i] += weight * outs[part * head_dim + i];
      }
      if (call.tensors[kLse] != nullptr) values[kLse].push_back(max + std::log(sum));
    }
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const auto& has = problem.compiled;
    const auto [rows, parts] = first_sizes<2>(problem);
    const auto bytes = [&](Compiled dtype) { return has[kHeadDim] * dtype_size(has[dtype]) + 4; };
    return {.bytes =
                static_cast<double>(rows * (bytes(kDtype) + (parts - 1) * bytes(kBDtype) + bytes(kOutDtype))),
            .flops = static_cast<double>(2 * rows * parts * has[kHeadDim])};
  }
};

}  // namespace
}  // namespace kjit::merge_attention

std::unique_ptr<kjit::OpHarness> kjit::merge_attention_harness(const Op& op) {
  return std::make_unique<merge_attention::MergeHarness>(op);
}
