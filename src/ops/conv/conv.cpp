// The convolution's problems, from calls and from tables and workloads.
#include "ops/conv/conv.h"

#include "ops/conv/wave_tile.h"
#include "ops/registry.h"

namespace kjit::conv {
namespace {

constexpr auto kSharedFields = std::to_array<Field>({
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
    word_field("form", kForm, kFormWords).as_minor(),
    dtype_field("bias_dtype", kBiasDtype).as_minor(),
    flag_field("residual", kResidual),
    word_field("activation", kActivation, kActivationWords),
    flag_field("tf32", kTf32),
    Field{.name = "groups", .slot = kGroups, .max = kMaxChannels},
    dtype_field("add_dtype", kAddDtype),
    dtype_field("scale_dtype", kScaleDtype),
    word_field("statistics", kStatistics, kStatisticsWords),
    derived_field("pixels", pixels_of),
    derived_field("outputs", outputs_of),
    per_sm_field("outputs_per_sm", outputs_of),
    derived_field("taps", [](const Problem& problem) { return static_cast<double>(taps_of(problem)); }),
    derived_field(
        "group_channels",
        [](const Problem& problem) { return static_cast<double>(per_group(problem, kInChannels)); }),
    wave_field("wave_flat", 0, wave_flat, wave_flat_of),
    wave_field("wave_tile", 1, wave_tile, wave_tile_of),
});

template <size_t kOwn>
constexpr auto with_shared_fields(const std::array<Field, kOwn>& own) {
  std::array<Field, kSharedFields.size() + kOwn> fields{};
  std::copy(own.begin(), own.end(), std::copy(kSharedFields.begin(), kSharedFields.end(), fields.begin()));
  return fields;
}

constexpr auto kImageFields =
    with_shared_fields(std::array{flag_field("allow_winograd_4x4", kAllows4x4), epilogue_field(kEpilogue),
                                  flag_field("upsample", kUpsample)});
constexpr auto kVolumeFields =
    with_shared_fields(std::array{size_field("depth", kDepth, kMaxSide),
                                  Field{.name = "kernel_depth", .slot = kKernelDepth, .max = kMaxKernelSide},
                                  Field{.name = "stride_z", .slot = kStrideZ, .max = kMaxStride},
                                  Field{.name = "dilation_z", .slot = kDilationZ, .max = kMaxSpan}});

constexpr std::array<std::string_view, 4> kGeneralAxes{"wave_flat", "wave_tile", "taps", "outputs_per_sm"};

int32_t checked_setting(std::string_view name, int64_t given, int64_t least, int64_t most) {
  if (given < least || given > most) refuse("{}: {} is not from {} to {}", name, given, least, most);
  return static_cast<int32_t>(given);
}

void require_groups_divide(int64_t groups, int64_t channels, std::string_view which) {
  if (channels % groups != 0)
    refuse("groups: {} does not divide the {} {} channels", groups, channels, which);
}

void read_weight(const CheckedCall& checked, int axes, Problem& problem) {
  const Call& call = checked.call;
  const kj_tensor& weight = *call.tensors[kWeight];
  auto& has = problem.compiled;
  has[kForm] = static_cast<int32_t>(call.scalars[kFormCode].integer);
  if (!is_prepared(problem)) require_plain_weight(weight, axes);
  if (is_prepared(problem) && address_of(weight) % kWidestAccess != 0) {
    refuse("prepared: address {:#x} is not a multiple of 16", address_of(weight));
  }
  has[kWeightDtype] = Form::of(has[kForm]).bf16x3 ? KJ_F32 : dtype_of(call, kWeight);
  has[kOutChannels] = static_cast<int32_t>(weight.shape[0]);
  for (int axis = 2 - axes; axis < 2; ++axis) {
    has[kKernelHeight + axis] = static_cast<int32_t>(
        is_prepared(problem) ? call.scalars[kPreparedKernel + axis].integer : weight.shape[axes + axis]);
  }

  const int64_t given = call.scalars[kGroupCount].integer;
  const int64_t groups = has[kGroups] = checked_setting("groups", given == 0 ? 1 : given, 1, kMaxChannels);
  const int64_t channels = call.tensors[kX]->shape[1];
  const int64_t own = is_prepared(problem) ? call.scalars[kPreparedChannels].integer : weight.shape[1];
  require_groups_divide(groups, channels, "input");
  if (channels == own * groups) {
    has[kInChannels] = checked_setting("x: channels", channels, 1, kMaxChannels);
    return;
  }
  const std::string rest = groups > 1 ? format(" in each of its {} groups", groups)
                           : channels > own && channels % own == 0
                               ? format("; for a grouped convolution, set groups to {}", channels / own)
                               : "";
  if (is_prepared(problem))
    refuse("prepared: these weights are for {} input channels, and x has {}{}", own, channels / groups, rest);
  refuse("weight: it has {} input channels, and x has {}{}", own, channels / groups, rest);
}

int64_t output_side(const Call& call, const Problem& problem, int axis) {
  constexpr std::array<std::string_view, 3> kNames{"depth", "height", "width"};
  const int64_t side = call.tensors[kX]->shape[place_of(problem, axis)];
  int64_t padded = std::min(side, kMaxSide + 1) << problem.compiled[kUpsample];
  for (const int end : {0, 1})
    padded += checked_setting("padding", call.scalars[padding_slot(problem, axis, end)].integer, 0, kMaxSide);
  if (side < 1 || padded < span_of(problem, axis) || padded > kMaxSide) {
    refuse("x: its {} of {} is {} with the padding, which is not from the kernel's {} to 2^20",
           kNames[axis - kDepthAxis], side, padded, span_of(problem, axis));
  }
  return (padded - span_of(problem, axis)) / problem.compiled[kStrideY + axis] + 1;
}

// Whether vectors can start where the kernels would use them, and TMA can describe the input.
bool is_aligned(const Call& call, const Problem& problem) {
  const kj_tensor& x = *call.tensors[kX];
  const bool reads_vectors = is_channels_last(problem) && problem.compiled[kInChannels] % 8 == 0;
  uint64_t starts =
      start_bits(call.tensors[kScale]) | start_bits(call.tensors[kBias]) | start_bits(call.tensors[kAdd]);
  if (is_channels_last(problem))
    starts |= start_bits(call.tensors[kOut]) | start_bits(call.tensors[kResidualInput]);
  if (problem.compiled[kOutChannels] % 4 == 0 && starts % 4 != 0) return false;
  return !reads_vectors || suits_tma(x);
}

Statistics checked_statistics_output(const CheckedCall& checked, int64_t batch, int64_t channels) {
  if (checked.call.tensors[kStatisticsOutput] == nullptr) return kNoStatistics;
  return channels / checked_slices(checked, kStatisticsOutput, batch, channels) % 4 == 0 ? kOfQuads
                                                                                         : kOfChannels;
}

struct Conv2dOp final : ConvOp {
  Conv2dOp() : ConvOp(kSchema<kj_conv2d_args>, kImageFields) {}
};

struct Conv3dOp final : ConvOp {
  Conv3dOp() : ConvOp(kSchema<kj_conv3d_args>, kVolumeFields) {}
};

}  // namespace

void require_consistent(const Problem& problem) {
  const auto& has = problem.compiled;
  const Form form = Form::of(has[kForm]);
  const std::string_view weight = is_prepared(problem) ? "prepared" : "weight";
  if (has[kDtype] != KJ_F32 && has[kWeightDtype] != has[kDtype]) {
    refuse("{}: dtype {} is not x's dtype {}", weight, dtype_name(has[kWeightDtype]),
           dtype_name(has[kDtype]));
  }
  require_groups_divide(has[kGroups], has[kInChannels], "input");
  require_groups_divide(has[kGroups], has[kOutChannels], "output");
  if (has[kStatistics] == kOfQuads && has[kOutChannels] % 4 != 0)
    refuse("statistics: the {} output channels are not whole quads", has[kOutChannels]);
  if (span_of(problem, kDepthAxis) > kMaxSpan)
    refuse("dilation: the kernel then spans {} frames, above the limit of {}", span_of(problem, kDepthAxis),
           kMaxSpan);
  if (std::max(span_of(problem, 0), span_of(problem, 1)) > kMaxSpan) {
    refuse("dilation: the kernel then spans {} by {}, above the limit of {}", span_of(problem, 0),
           span_of(problem, 1), kMaxSpan);
  }
  if (form.bf16x3 && has[kWeightDtype] != KJ_F32) refuse("form: only f32 weights are split");
  if (is_prepared(problem) && operand_dtype(problem) != has[kWeightDtype]) {
    refuse("prepared: these weights are {}, and the call asks for tf32; prepare them with it",
           dtype_name(has[kWeightDtype]));
  }
  if (!form.is_direct() && (is_volume(problem) || is_grouped(problem)))
    refuse("form: {} is only for conv2d with one group", kFormWords[has[kForm]]);
  if (form.upsampled && has[kUpsample] == 0)
    refuse("form: {} is only for a call with upsample", kFormWords[has[kForm]]);
  if (!form.is_direct() && !is_plain_3x3(problem)) {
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

ConvOp::ConvOp(const Schema& schema, std::span<const Field> fields)
    : Op({schema, fields, all_variants(), /*needs_workspace=*/true, kGeneralAxes}),
      axes_(schema.name == kSchema<kj_conv3d_args>.name ? 3 : 2) {}

void ConvOp::validate(CheckedCall& checked) const {
  const Call& call = checked.call;
  const kj_tensor& x = *call.tensors[kX];
  if (x.rank != 2 + axes_ || x.shape[0] > kMaxBatch) {
    refuse("x: shape {} is not [batch, channels, {}height, width], with up to 2^30 images",
           format_extents(shape_of(x)), axes_ == 3 ? "depth, " : "");
  }
  Problem& problem = checked.problem;
  auto& has = problem.compiled;
  has[kDtype] = dtype_of(call, kX);
  read_weight(checked, axes_, problem);
  for (int axis = first_axis(problem); axis < 2; ++axis) {
    has[kStrideY + axis] = checked_setting("stride", call.scalars[kStrides + axis].integer, 1, kMaxStride);
    has[kDilationY + axis] =
        checked_setting("dilation", call.scalars[kDilations + axis].integer, 1, kMaxSpan);
  }
  if (const int64_t factor = call.scalars[kUpsampleFactor].integer; factor != 0)
    has[kUpsample] = checked_setting("upsample", factor, 1, 2) - 1;
  has[kScaleDtype] = dtype_of(call, kScale);
  has[kBiasDtype] = dtype_of(call, kBias);
  has[kAddDtype] = dtype_of(call, kAdd);
  has[kResidual] = static_cast<int32_t>(call.tensors[kResidualInput] != nullptr);
  has[kActivation] = checked_activation(call.scalars[kActivationCode].integer);
  if (x.dtype != KJ_F32) has[kTf32] = 0;
  require_consistent(problem);

  problem.sizes[kBatch] = std::max<int64_t>(x.shape[0], 1);
  std::array<int64_t, 5> shape{x.shape[0], has[kOutChannels]};
  for (int axis = first_axis(problem); axis < 2; ++axis)
    shape[place_of(problem, axis)] = problem.sizes[size_slot(axis)] = output_side(call, problem, axis);
  for (const size_t operand : {kOut, kResidualInput}) {
    require_shape(
        checked, operand,
        axes_ == 3 ? "[batch, out_channels, depth, height, width]" : "[batch, out_channels, height, width]",
        std::span(shape).first(x.rank));
    require_dtype_of(checked, operand, kX);
  }
  for (const size_t operand : {kScale, kBias}) {
    require_shape(checked, operand, "[out_channels]", std::span(shape).subspan(1, 1));
    require_dense(checked, operand);
  }
  require_channel_add(checked, kAdd, shape[0], shape[1]);
  has[kStatistics] = checked_statistics_output(checked, shape[0], shape[1]);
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
                       {kKernelDepth, 3},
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

const kjit::Op& kjit::conv2d_op() { return forever<conv::Conv2dOp>(); }
const kjit::Op& kjit::conv3d_op() { return forever<conv::Conv3dOp>(); }
