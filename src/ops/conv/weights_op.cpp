// `conv2d_weights`: preparing weights is an op of its own, so that it is cached and warmed like any other.
#include "conv/winograd.h"
#include "ops/common/images.h"
#include "ops/conv/form.h"
#include "ops/registry.h"

namespace kjit::conv {
namespace weights {
namespace {

enum Tensor : uint8_t { kWeight, kOut };
enum Compiled : uint8_t { kDtype, kForm, kWidened };
enum Size : uint8_t { kOutChannels, kInChannels, kKernelHeight, kKernelWidth };

constexpr std::array<Operand, 2> kOperands{
    {{"weight", Operand::Access::read, true}, {"out", Operand::Access::write, true}}};
constexpr std::array kFields{
    kDtypeField,
    size_field("out_channels", kOutChannels, kMaxChannels),
    size_field("in_channels", kInChannels, kMaxChannels),
    size_field("kernel_height", kKernelHeight, kMaxKernelSide),
    size_field("kernel_width", kKernelWidth, kMaxKernelSide),
    Field{.name = "form",
          .type = Field::Type::word,
          .slot = kForm,
          .min = 1,
          .max = kFormWords.size() - 1,
          .words = kFormWords},
    flag_field("to_f32", kWidened),
};
constexpr std::array kVariants{Variant{"portable", {}}};

Form form_of(const Problem& problem) { return Form::of(problem.compiled[kForm]); }
kj_dtype operand_of(const Problem& problem) {
  return problem.compiled[kWidened] != 0 ? KJ_F32 : problem.compiled[kDtype];
}

template <int kSide>
double transformed(const double* kernel, int64_t position) {
  constexpr kj::conv::Winograd<kSide> kMatrices;
  double sum = 0;
  for (int tap = 0; tap < 9; ++tap) {
    sum += kMatrices.g[position / (kSide + 2)][tap / 3] * kernel[tap] *
           kMatrices.g[position % (kSide + 2)][tap % 3];
  }
  return sum;
}

class WeightsOp final : public Op {
 public:
  WeightsOp() : Op({{"conv2d_weights", kOperands}, kFields, kVariants}) {}

  void validate(CheckedCall& checked) const override {
    const kj_tensor& weight = *checked.call.tensors[kWeight];
    const kj_tensor& out = *checked.call.tensors[kOut];
    require_plain_weight(weight);
    Problem& problem = checked.problem;
    std::copy_n(weight.shape, 4, problem.sizes.begin());
    problem.compiled = {dtype_of(checked.call, kWeight),
                        static_cast<int32_t>(checked.call.scalars[0].integer),
                        static_cast<int32_t>(weight.dtype != KJ_F32 && out.dtype == KJ_F32)};
    if (address_of(out) % kWidestAccess != 0)
      refuse("data: address {:#x} is not a multiple of 16", address_of(out));
  }

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    require_plain_weight(dense_example(KJ_F32, shape).view);
    std::ranges::copy(shape, problem.sizes.begin());
  }

  void complete(Problem& problem) const override {
    fill_unset(problem, {});
    if (problem.compiled[kDtype] == KJ_F32) problem.compiled[kWidened] = 0;
    if (form_of(problem).split && problem.compiled[kDtype] != KJ_F32)
      refuse("form: only f32 weights are split");
    if (form_of(problem).winograd != 0) problem.sizes[kKernelHeight] = problem.sizes[kKernelWidth] = 3;
  }

  [[nodiscard]] std::string legalize(const Problem& /*problem*/, const Target& /*target*/,
                                     Choice& /*choice*/) const override {
    return "";
  }
  [[nodiscard]] std::vector<Choice> recipes(const Problem& /*problem*/,
                                            const Target& /*target*/) const override {
    return {{kVariants.data()}};
  }
  [[nodiscard]] size_t workspace_size(const Problem& /*problem*/, const Target& /*target*/) const override {
    return 0;
  }

  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override {
    const Problem& problem = solution.problem;
    return {prepare_kernel(problem.compiled[kDtype], operand_of(problem), form_of(problem))};
  }

  void launch(CheckedCall& checked, const Choice& /*choice*/, LaunchSink& sink) const override {
    launch_prepare(0, *checked.call.tensors[kWeight], form_of(checked.problem), data_of(checked.call, kOut),
                   sink);
  }

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    const auto [out_channels, in_channels, height, width] = first_sizes<4>(problem);
    const Form form = form_of(problem);
    Example example;
    example.scalars[0].integer = form.code();
    example.tensors[kWeight] = example_images(problem.compiled[kDtype], first_sizes<4>(problem),
                                              Dice(seed).sometimes() ? Layout::nhwc : Layout::nchw);
    const kj_dtype stored = form.stored_dtype(operand_of(problem));
    Tolerance& tolerance =
        example.tensors[kOut]
            .emplace(dense_example(stored, form.shape(out_channels, in_channels, height * width)))
            .tolerance = tolerance_of(stored);
    if (form.split) tolerance.allow_near_ties(KJ_BF16);
    return example;
  }

  void reference(const Call& call, Values& values) const override {
    const Form form = Form::of(call.scalars[0].integer);
    const int64_t* weight = call.tensors[kWeight]->shape;
    const int64_t* out = call.tensors[kOut]->shape;
    const int64_t taps = weight[2] * weight[3];
    values[kOut].assign(out[0] * out[1] * out[2], 0);
    for (int64_t i = 0; i < weight[0] * weight[1] * out[1]; ++i) {
      const int64_t position = i % out[1];
      const int64_t channel = i / out[1] % weight[1];
      const double* kernel = &values[kWeight][i / out[1] * taps];
      double* row = &values[kOut][(i / out[1] / weight[1] * out[1] + position) * out[2]];
      const double value = form.winograd == 0   ? kernel[position]
                           : form.winograd == 2 ? transformed<2>(kernel, position)
                                                : transformed<4>(kernel, position);
      const int64_t column =
          form.split ? channel + channel / kj::conv::kSplitRun * kj::conv::kSplitRun : channel;
      row[column] = value;
      if (form.split) row[column + kj::conv::kSplitRun] = value - rounded(KJ_BF16, value);
    }
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const auto [out_channels, in_channels, height, width] = first_sizes<4>(problem);
    const int64_t taps = height * width;
    const Form form = form_of(problem);
    return {static_cast<double>(
        out_channels * (in_channels * taps * element_size(problem) +
                        form.positions(taps) * form.depth(in_channels) * dtype_size(operand_of(problem))))};
  }
};

}  // namespace
}  // namespace weights

void require_plain_weight(const kj_tensor& weight) {
  const auto within = [&](int axis, int64_t most) {
    return weight.shape[axis] >= 1 && weight.shape[axis] <= most;
  };
  if (weight.rank == 4 && within(0, kMaxChannels) && within(1, kMaxChannels) && within(2, kMaxKernelSide) &&
      within(3, kMaxKernelSide))
    return;
  refuse(
      "weight: shape {} is not [out_channels, in_channels, height, width], with 1 to {} channels and sides "
      "of 1 to {}",
      format_extents(shape_of(weight)), kMaxChannels, kMaxKernelSide);
}

ProblemRange preparing(kj_dtype weight_dtype, kj_dtype operand, Form form) {
  Problem problem{&conv2d_weights_op(),
                  {weight_dtype, form.code(), static_cast<int32_t>(operand != weight_dtype)},
                  {1, 1, 1, 1}};
  ProblemRange range{problem, problem};
  range.largest.sizes = {kMaxChannels, kMaxChannels, kMaxKernelSide, kMaxKernelSide};
  return problem.op->cover(range).front();
}

KernelSpec prepare_kernel(kj_dtype weight_dtype, kj_dtype operand, Form form) {
  KernelSpec spec{format("conv2d_prepare_{}_{}", kFormWords[form.code()], dtype_name(operand)),
                  {"conv/prepare.h"},
                  "kj::conv::Prepare<Config>",
                  form.config(operand)};
  spec.config.push_back({"Weight", KernelSpec::ElementType{weight_dtype}});
  return spec;
}

void launch_prepare(int kernel, const kj_tensor& weight, Form form, void* prepared, LaunchSink& sink) {
  const auto extent = [&](int axis) { return static_cast<int>(weight.shape[axis]); };
  const kj::conv::PrepareArgs args{
      weight.data,
      {weight.strides[0], weight.strides[1], weight.strides[2], weight.strides[3]},
      prepared,
      extent(0),
      extent(1),
      static_cast<int>(form.depth(extent(1))),
      extent(2) * extent(3),
      extent(3)};
  sink.submit(spot_launch(kernel, args, kj::conv::kPrepareShape, args.out_channels, args.depth));
}

}  // namespace kjit::conv

const kjit::Op& kjit::conv2d_weights_op() { return forever<conv::weights::WeightsOp>(); }
