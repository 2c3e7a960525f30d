// The bytes that `linear_weights` must write, and checkpoints to try it on.
#include <bit>

#include "harness/example_parts.h"
#include "harness/linear_harness.h"
#include "harness/registry.h"
#include "ops/linear/weights_op.h"

namespace kjit::linear::weights {
namespace {

// Reads a checkpoint as its makers describe it.
struct Checkpoint {
  const Values& values;
  int32_t layout;
  int64_t rows;
  int64_t features;

  [[nodiscard]] uint32_t nibble(size_t operand, int64_t element, int64_t place) const {
    return static_cast<uint32_t>(static_cast<int64_t>(values[operand][element])) >> 4 * place & 0xF;
  }

  [[nodiscard]] uint32_t across_rows(size_t operand, int64_t line, int64_t row) const {
    constexpr std::array<int64_t, 8> kAwqOrder{0, 2, 4, 6, 1, 3, 5, 7};
    const int64_t place =
        layout == device::kAwq ? std::ranges::find(kAwqOrder, row % 8) - kAwqOrder.begin() : row % 8;
    return nibble(operand, (line * rows + row) / 8, place);
  }

  [[nodiscard]] uint32_t code(int64_t row, int64_t k) const {
    if (layout == device::kMxfp4Blocks) return nibble(kCodes, (row * features + k) / 2, k % 2);
    return layout == device::kAwq ? across_rows(kCodes, k, row) : nibble(kCodes, k / 8 * rows + row, k % 8);
  }

  [[nodiscard]] uint32_t int4_entry(int64_t row, int64_t k) const {
    const int64_t group = k / (features / (std::ssize(values[kScales]) / rows));
    const uint32_t zero =
        values[kZeros].empty() ? 8 : across_rows(kZeros, group, row) + (layout == device::kGptq ? 1 : 0);
    return std::bit_cast<uint32_t>(static_cast<float>(values[kScales][group * rows + row])) / 16 * 16 +
           zero % 16;
  }
};

ExampleTensor random_bits(kj_dtype dtype, std::initializer_list<int64_t> shape) {
  ExampleTensor tensor = dense_example(dtype, shape);
  tensor.value_of = [dtype](int64_t position, double) {
    return dtype == KJ_U8 ? static_cast<int32_t>(scrambled(position) & 0xFF)
                          : std::bit_cast<int32_t>(scrambled(position));
  };
  return tensor;
}

class WeightsHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    if (shape.size() != 2) refuse("{} is not rows x in_features", format_extents(shape));
    set_field("rows", shape[0], problem);
    set_field("in_features", shape[1], problem);
  }

  // Its sizes are rounded up to what the layout can hold.
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    const auto& has = problem.compiled;
    Dice dice(seed);
    const int64_t form_group = device::PreparedRow{has[kPreparedForm], 1}.group();
    const int64_t group = form_group * (form_group == kStepK ? 1 + dice.below(2) : 1);
    const int64_t rows = round_up(problem.sizes[kRows], 8);
    const int64_t features = round_up(problem.sizes[kFeatures], group);
    Example example;
    auto& tensors = example.tensors;
    example.scalars[kLayoutCode].integer = has[kLayout];
    if (has[kLayout] == device::kMxfp4Blocks) {
      tensors[kCodes] = dice.sometimes() ? random_bits(KJ_U8, {rows, features / 2})
                                         : random_bits(KJ_U8, {rows, features / group, 16});
      tensors[kScales] = random_bits(KJ_U8, {rows, features / group});
    } else {
      tensors[kCodes] = has[kLayout] == device::kAwq ? random_bits(KJ_I32, {features, rows / 8})
                                                     : random_bits(KJ_I32, {features / 8, rows});
      tensors[kScales] = dense_example(has[kScaleDtype], std::array{features / group, rows});
      if (dice.below(4) != 3) tensors[kZeros] = random_bits(KJ_I32, {features / group, rows / 8});
    }
    tensors[kPrepared] = {.view = prepared_view(nullptr, has[kPreparedForm], rows, features),
                          .tolerance = {.ulps = 0.01}};
    return example;
  }

  void reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const override {
    const Problem problem = CheckedCall(op_, call).problem;
    const Checkpoint checkpoint{values, problem.compiled[kLayout], problem.sizes[kRows],
                                problem.sizes[kFeatures]};
    const device::PreparedRow shape{problem.compiled[kPreparedForm], static_cast<int>(checkpoint.features)};
    values[kPrepared].assign(checkpoint.rows * shape.bytes(), 0);
    for (int64_t row = 0; row < checkpoint.rows; ++row) {
      double* bytes = &values[kPrepared][row * shape.bytes()];
      for (int64_t k = 0; k < checkpoint.features; ++k) {
        bytes[nibble_of(k) / 2] += checkpoint.code(row, k) << nibble_of(k) % 2 * 4;
        if (k % shape.group() != 0) continue;
        const int64_t group = k / shape.group();
        if (shape.form == device::kMxfp4) {
          bytes[shape.code_bytes() + group] =
              values[kScales][(row * checkpoint.features + k) / shape.group()];
        } else {
          for (int i = 0; i < 4; ++i)
            bytes[shape.code_bytes() + 4 * group + i] = checkpoint.int4_entry(row, k) >> 8 * i & 0xFF;
        }
      }
    }
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    return {.bytes = static_cast<double>(problem.sizes[kRows] * problem.sizes[kFeatures])};
  }
};

}  // namespace
}  // namespace kjit::linear::weights

std::unique_ptr<kjit::OpHarness> kjit::linear_weights_harness(const Op& op) {
  return std::make_unique<linear::weights::WeightsHarness>(op);
}
