// The convolution's problems, from calls and from tables and workloads.
#include "ops/conv/conv.h"

#include "ops/registry.h"

namespace kjit::conv {
namespace {

double pixels_of(const Problem& problem) {
  return static_cast<double>(problem.sizes[kBatch]) *
         static_cast<double>(problem.sizes[kHeight] * problem.sizes[kWidth]);
}

constexpr std::array kFields{
    kDtypeField,
    Field{.name = "in_channels", .slot = kInChannels, .max = kMaxChannels, .required = true},
    Field{.name = "out_channels", .slot = kOutChannels, .max = kMaxChannels},
    size_field("height", kHeight, kMaxSide),
    size_field("width", kWidth, kMaxSide),
    size_field("batch", kBatch, kMaxBatch),
    Field{.name = "kernel_height", .slot = kKernelHeight, .max = kMaxKernelSide},
    Field{.name = "kernel_width", .slot = kKernelWidth, .max = kMaxKernelSide},
    Field{.name = "stride_y", .slot = kStrideY, .max = kMaxStride},
    Field{.name = "stride_x", .slot = kStrideX, .max = kMaxStride},
    Field{.name = "dilation_y", .slot = kDilationY, .max = kMaxSpan},
    Field{.name = "dilation_x", .slot = kDilationX, .max = kMaxSpan},
    word_field("layout", kLayout, kLayoutWords),
    flag_field("aligned", kAligned),
    dtype_field("weight_dtype", kWeightDtype, kFloats),
    word_field("form", kForm, kFormWords),
    dtype_field("bias_dtype", kBiasDtype),
    flag_field("residual", kResidual),
    word_field("activation", kActivation, kActivationWords),
    flag_field("tf32", kTf32),
    flag_field("allow_winograd_4x4", kAllows4x4),
    epilogue_field(kEpilogue),
    derived_field("pixels", pixels_of),
    derived_field("outputs",
                  [](const Problem& problem) { return pixels_of(problem) * problem.compiled[kOutChannels]; }),
};

int32_t checked_setting(std::string_view name, int64_t given, int64_t least, int64_t most) {
  if (given < least || given > most) refuse("{}: {} is not from {} to {}", name, given, least, most);
  return static_cast<int32_t>(given);
}

void read_weight(const CheckedCall& checked, Problem& problem) {
  const Call& call = checked.call;
  const kj_tensor& weight = *call.tensors[kWeight];
  auto& has = problem.compiled;
  has[kForm] = static_cast<int32_t>(call.scalars[kFormCode].integer);
  if (!is_prepared(problem)) require_plain_weight(weight);
  if (is_prepared(problem) && address_of(weight) % kWidestAccess != 0) {
    refuse("prepared: address {:#x} is not a multiple of 16", address_of(weight));
  }
  has[kWeightDtype] = Form::of(has[kForm]).bf16x3 ? KJ_F32 : dtype_of(call, kWeight);
  has[kOutChannels] = static_cast<int32_t>(weight.shape[0]);
  for (const auto& [slot, axis] : {std::pair(kInChannels, 1), {kKernelHeight, 2}, {kKernelWidth, 3}}) {
    has[slot] = is_prepared(problem)
                    ? static_cast<int32_t>(call.scalars[kPreparedChannels + axis - 1].integer)
                    : static_cast<int32_t>(weight.shape[axis]);
  }
  const int64_t channels = call.tensors[kX]->shape[1];
  if (channels == has[kInChannels]) return;
  if (is_prepared(problem))
    refuse("prepared: these weights are for {} input channels, and x has {}", has[kInChannels], channels);
  refuse("weight: it has {} input channels, and x has {}{}", has[kInChannels], channels,
         channels > has[kInChannels] && channels % has[kInChannels] == 0
             ? format("; a grouped convolution, here of {} groups, is not supported",
                      channels / has[kInChannels])
             : "");
}

int64_t output_side(const Call& call, const Problem& problem, int axis) {
  const int64_t side = call.tensors[kX]->shape[2 + axis];
  const int64_t padded = std::min(side, kMaxSide + 1) +
                         checked_setting("padding", call.scalars[kPadding + axis].integer, 0, kMaxSide) +
                         checked_setting("padding", call.scalars[kPadding + 2 + axis].integer, 0, kMaxSide);
  if (side < 1 || padded < span_of(problem, axis) || padded > kMaxSide) {
    refuse("x: its {} of {} is {} with the padding, which is not from the kernel's {} to 2^20",
           axis == 0 ? "height" : "width", side, padded, span_of(problem, axis));
  }
  return (padded - span_of(problem, axis)) / problem.compiled[kStrideY + axis] + 1;
}

// Whether vectors can start where the kernels would use them, and TMA can describe the input.
bool is_aligned(const Call& call, const Problem& problem) {
  const kj_tensor& x = *call.tensors[kX];
  const bool reads_vectors = is_channels_last(problem) && problem.compiled[kInChannels] % 8 == 0;
  const uint64_t outputs = is_channels_last(problem)
                               ? start_bits(call.tensors[kOut]) | start_bits(call.tensors[kResidualInput])
                               : 0;
  if (problem.compiled[kOutChannels] % 4 == 0 && (outputs | start_bits(call.tensors[kBias])) % 4 != 0)
    return false;
  return !reads_vectors || (start_bits(&x) * dtype_size(x.dtype) % kWidestAccess == 0 &&
                            (x.shape[0] <= 1 || (x.strides[0] > 0 && x.strides[0] < int64_t{1} << 37)));
}

}  // namespace

void require_consistent(const Problem& problem) {
  const auto& has = problem.compiled;
  const Form form = Form::of(has[kForm]);
  const std::string_view weight = is_prepared(problem) ? "prepared" : "weight";
  if (has[kDtype] != KJ_F32 && has[kWeightDtype] != has[kDtype]) {
    refuse("{}: dtype {} is not x's dtype {}", weight, dtype_name(has[kWeightDtype]),
           dtype_name(has[kDtype]));
  }
  if (std::max(span_of(problem, 0), span_of(problem, 1)) > kMaxSpan) {
    refuse("dilation: the kernel then spans {} by {}, above the limit of {}", span_of(problem, 0),
           span_of(problem, 1), kMaxSpan);
  }
  if (form.bf16x3 && has[kWeightDtype] != KJ_F32) refuse("form: only f32 weights are split");
  if (is_prepared(problem) && operand_dtype(problem) != has[kWeightDtype]) {
    refuse("prepared: these weights are {}, and the call asks for tf32; prepare them with it",
           dtype_name(has[kWeightDtype]));
  }
  if (form.winograd != 0 && !suits_winograd(problem)) {
    refuse(
        "form: {} is for a 3x3 kernel with stride and dilation 1, and this is {}x{} with stride {}x{} and "
        "dilation {}x{}",
        kFormWords[has[kForm]], has[kKernelHeight], has[kKernelWidth], has[kStrideY], has[kStrideX],
        has[kDilationY], has[kDilationX]);
  }
  if (form.winograd == 4 && has[kWeightDtype] != KJ_F32 && has[kAllows4x4] == 0) {
    refuse("form: winograd_4x4 in {} is less accurate than the default, so the call must allow it",
           dtype_name(has[kWeightDtype]));
  }
}

ConvOp::ConvOp()
    : Op({kSchema<kj_conv2d_args>, kFields, all_variants(),
          /*needs_workspace=*/true}) {}

void ConvOp::validate(CheckedCall& checked) const {
  const Call& call = checked.call;
  const kj_tensor& x = *call.tensors[kX];
  if (x.rank != 4 || x.shape[0] > kMaxBatch) {
    refuse("x: shape {} is not [batch, channels, height, width], with up to 2^30 images",
           format_extents(shape_of(x)));
  }
  Problem& problem = checked.problem;
  auto& has = problem.compiled;
  has[kDtype] = dtype_of(call, kX);
  read_weight(checked, problem);
  for (const int axis : {0, 1}) {
    has[kStrideY + axis] = checked_setting("stride", call.scalars[kStrides + axis].integer, 1, kMaxStride);
    has[kDilationY + axis] =
        checked_setting("dilation", call.scalars[kDilations + axis].integer, 1, kMaxSpan);
  }
  has[kBiasDtype] = dtype_of(call, kBias);
  has[kResidual] = static_cast<int32_t>(call.tensors[kResidualInput] != nullptr);
  has[kActivation] = checked_activation(call.scalars[kActivationCode].integer);
  if (x.dtype != KJ_F32) has[kTf32] = 0;
  require_consistent(problem);

  problem.sizes = {std::max<int64_t>(x.shape[0], 1), output_side(call, problem, 0),
                   output_side(call, problem, 1)};
  const std::array<int64_t, 4> shape{x.shape[0], has[kOutChannels], problem.sizes[kHeight],
                                     problem.sizes[kWidth]};
  for (const size_t operand : {kOut, kResidualInput}) {
    require_shape(checked, operand, "[batch, out_channels, height, width]", shape);
    require_dtype_of(checked, operand, kX);
  }
  require_shape(checked, kBias, "[out_channels]", std::span(shape).subspan(1, 1));
  require_dense(checked, kBias);
  has[kLayout] = static_cast<int32_t>(common_layout(checked, {kX, kOut, kResidualInput}, meant_layout(x)));
  has[kAligned] = static_cast<int32_t>(is_aligned(call, problem));
  if (mentions_epilogue(checked, kEpilogueSlots)) {
    has[kEpilogue] = bind_epilogue(call, kEpilogueSlots, *call.tensors[kOut], OutputAxes::images,
                                   checked.start_notes<kj::epilogue::UserInputs>());
  }
}

void ConvOp::complete(Problem& problem) const {
  auto& has = problem.compiled;
  fill_unset(problem, {{kOutChannels, has[kInChannels]},
                       {kKernelHeight, 3},
                       {kKernelWidth, 3},
                       {kAligned, 1},
                       {kWeightDtype, has[kDtype]},
                       {kBiasDtype, has[kDtype]}});
  if (has[kDtype] != KJ_F32) has[kTf32] = 0;
  require_consistent(problem);
}

// Plain weights may as well be prepared, in the form that the choice reads.
std::vector<ProblemRange> ConvOp::companions(const ProblemRange& range, const Choice& choice) const {
  const Problem& plain = range.smallest;
  if (is_prepared(plain)) return {};
  const Form form = form_of(plain, choice);
  ProblemRange prepared = range;
  prepared.smallest.compiled[kForm] = form.code();
  prepared.smallest.compiled[kWeightDtype] = operand_dtype(plain);
  prepared.largest.compiled = prepared.smallest.compiled;
  return {prepared, preparing(plain.compiled[kWeightDtype], operand_dtype(plain), form)};
}

}  // namespace kjit::conv

const kjit::Op& kjit::conv2d_op() { return forever<conv::ConvOp>(); }
