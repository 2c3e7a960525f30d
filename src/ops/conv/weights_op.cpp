// `conv2d_weights`: preparing weights is an op of its own, so that it is cached and warmed like any other.
#include "ops/conv/weights_op.h"

#include "ops/common/checks.h"
#include "ops/common/single_choice_op.h"
#include "ops/registry.h"

namespace kjit::conv {
namespace weights {
namespace {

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

class WeightsOp final : public SingleChoiceOp {
 public:
  WeightsOp() : SingleChoiceOp({"conv2d_weights", kOperands}, kFields) {}

  void validate(CheckedCall& checked) const override {
    const kj_tensor& weight = *checked.call.tensors[kWeight];
    const kj_tensor& out = *checked.call.tensors[kOut];
    require_plain_weight(weight);
    Problem& problem = checked.problem;
    std::copy_n(weight.shape, 4, problem.sizes.begin());
    problem.compiled = {dtype_of(checked.call, kWeight),
                        static_cast<int32_t>(checked.call.scalars[kFormCode].integer),
                        static_cast<int32_t>(weight.dtype != KJ_F32 && out.dtype == KJ_F32)};
    if (address_of(out) % kWidestAccess != 0)
      refuse("data: address {:#x} is not a multiple of 16", address_of(out));
  }

  void complete(Problem& problem) const override {
    fill_unset(problem, {});
    if (problem.compiled[kDtype] == KJ_F32) problem.compiled[kWidened] = 0;
    if (form_of(problem).bf16x3 && problem.compiled[kDtype] != KJ_F32)
      refuse("form: only f32 weights are split");
    if (form_of(problem).winograd != 0) problem.sizes[kKernelHeight] = problem.sizes[kKernelWidth] = 3;
  }

  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override {
    const Problem& problem = solution.problem;
    return {prepare_kernel(problem.compiled[kDtype], operand_of(problem), form_of(problem))};
  }

  void launch(CheckedCall& checked, const Choice& /*choice*/, LaunchSink& sink) const override {
    launch_prepare(0, *checked.call.tensors[kWeight], form_of(checked.problem), data_of(checked.call, kOut),
                   sink);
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
      static_cast<int>(form.padded_channels(extent(1))),
      extent(2) * extent(3),
      extent(3)};
  sink.submit(spot_launch(kernel, args, kj::conv::kPrepareShape, args.out_channels, args.padded_channels));
}

}  // namespace kjit::conv

const kjit::Op& kjit::conv2d_weights_op() { return forever<conv::weights::WeightsOp>(); }
