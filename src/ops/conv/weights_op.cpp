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
    size_field("kernel_depth", kKernelDepth, kMaxKernelSide),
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
    require_plain_weight(weight, weight.rank == 5 ? 3 : 2);
    Problem& problem = checked.problem;
    problem.sizes = {weight.shape[0], weight.shape[1], weight.shape[weight.rank - 2],
                     weight.shape[weight.rank - 1], weight.rank == 5 ? weight.shape[2] : 1};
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
    if (form_of(problem).is_direct()) return;
    problem.sizes[kKernelHeight] = problem.sizes[kKernelWidth] = 3;
    problem.sizes[kKernelDepth] = 1;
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

void require_plain_weight(const kj_tensor& weight, int axes) {
  bool fits = weight.rank == 2 + axes;
  for (int axis = 0; fits && axis < weight.rank; ++axis)
    fits = weight.shape[axis] >= 1 && weight.shape[axis] <= (axis < 2 ? kMaxChannels : kMaxKernelSide);
  if (fits) return;
  refuse(
      "weight: shape {} is not [out_channels, in_channels, {}height, width], with 1 to {} channels and sides "
      "of 1 to {}",
      format_extents(shape_of(weight)), axes == 3 ? "depth, " : "", kMaxChannels, kMaxKernelSide);
}

kj::conv::StridedWeights strided(const kj_tensor& plain) {
  const int64_t* strides = plain.strides;
  return {plain.data,
          {strides[0], strides[1], plain.rank == 5 ? strides[2] : 0, strides[plain.rank - 2],
           strides[plain.rank - 1]}};
}

ProblemRange preparing(kj_dtype weight_dtype, kj_dtype operand, Form form) {
  Problem problem{&conv2d_weights_op(),
                  {weight_dtype, form.code(), static_cast<int32_t>(operand != weight_dtype)},
                  {1, 1, 1, 1, 1}};
  ProblemRange range{problem, problem};
  range.largest.sizes = {kMaxChannels, kMaxChannels, kMaxKernelSide, kMaxKernelSide, kMaxKernelSide};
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
  const int height = extent(weight.rank - 2);
  const int width = extent(weight.rank - 1);
  const kj::conv::PrepareArgs args{strided(weight),
                                   prepared,
                                   extent(0),
                                   extent(1),
                                   static_cast<int>(form.padded_channels(extent(1))),
                                   (weight.rank == 5 ? extent(2) : 1) * height * width,
                                   height,
                                   width};
  sink.submit(spot_launch(kernel, args, kj::conv::kPrepareShape, args.out_channels, args.padded_channels));
}

}  // namespace kjit::conv

const kjit::Op& kjit::conv2d_weights_op() { return forever<conv::weights::WeightsOp>(); }
