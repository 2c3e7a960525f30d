// From a call, or a description of one, to a problem.
#include "ops/group_norm/group_norm.h"

#include <cmath>
#include <numeric>

#include "ops/registry.h"

namespace kjit::group_norm {
namespace {

constexpr int64_t kMaxChannels = int64_t{1} << 30;

double group_bytes(const Problem& problem) {
  return static_cast<double>(problem.sizes[kPixels] * group_channels(problem)) *
         static_cast<double>(element_size(problem));
}

// The fewest groups of an image whose channels fill whole vectors, or else all.
int64_t groups_in_panel(const Problem& problem) {
  if (layout_of(problem) == Layout::nchw) return 1;
  const int64_t whole =
      kWidestAccess / std::gcd(kWidestAccess, group_channels(problem) * element_size(problem));
  return std::min<int64_t>(whole, problem.compiled[kGroups]);
}

// In bytes, rounded up to what blocks' registers may hold: 2 or 3 times a power of two. No cluster wins past
// the largest, so those all count alike.
double panel_size(const Problem& problem) {
  constexpr double kLargest = 512 << 10;
  const double exact =
      std::min(group_bytes(problem) * static_cast<double>(groups_in_panel(problem)), kLargest);
  const auto power = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(exact)));
  return exact <= 0.75 * power ? 0.75 * power : power;
}

// The bytes of a pixel that the smallest panel has. From two sectors on, all are fetched equally well.
double panel_width(const Problem& problem) {
  constexpr int64_t kWide = 64;
  if (layout_of(problem) == Layout::nchw) return 0;
  const int64_t exact = groups_in_panel(problem) * group_channels(problem) * element_size(problem);
  return static_cast<double>(std::min(exact, kWide));
}

double panels(const Problem& problem) {
  return static_cast<double>(ceil_div(problem.compiled[kGroups], groups_in_panel(problem)));
}

double groups_in_batch(const Problem& problem) {
  return static_cast<double>(problem.sizes[kBatch] * problem.compiled[kGroups]);
}

double bytes(const Problem& problem) { return group_bytes(problem) * groups_in_batch(problem); }

constexpr std::array kFields{
    kDtypeField,
    Field{.name = "channels", .slot = kChannels, .max = kMaxChannels, .required = true},
    Field{.name = "groups", .slot = kGroups, .max = kMaxGroupsInBatch, .required = true},
    size_field("pixels", kPixels, kMaxGroupElements),
    size_field("batch", kBatch, kMaxGroupsInBatch),
    word_field("layout", kLayout, kLayoutWords),
    align_field(kAlign),
    dtype_field("weight_dtype", kWeightDtype),
    dtype_field("bias_dtype", kBiasDtype),
    dtype_field("add_dtype", kAddDtype),
    word_field("activation", kActivation, kActivationWords).as_minor(),
    flag_field("statistics", kStatistics),
    derived_field("group_bytes", group_bytes),
    derived_field("groups_in_batch", groups_in_batch),
    derived_field("bytes", bytes),
    derived_field("panel_size", panel_size).rounding_up(),
    derived_field("panels", panels),
    derived_field("panel_width", panel_width),
    per_sm_field("groups_per_sm", groups_in_batch),
    per_sm_field("bytes_per_sm", bytes),
};

constexpr std::array<std::string_view, 4> kGeneralAxes{"panel_width", "panel_size", "bytes_per_sm", "panels"};

void require_groups_divide(int64_t groups, int64_t channels) {
  if (channels % groups != 0) refuse("groups: {} does not divide the {} channels", groups, channels);
}

int64_t checked_groups(int64_t given, int64_t channels) {
  if (given < 1 || given > kMaxGroupsInBatch) refuse("groups: {} is not from 1 to 2^28", given);
  require_groups_divide(given, channels);
  return given;
}

int64_t pixels_of(const kj_tensor& x) {
  return std::accumulate(x.shape + 2, x.shape + x.rank, int64_t{1}, std::multiplies());
}

void check_small_tensors(const CheckedCall& checked, int64_t batch, int64_t channels, int64_t groups) {
  for (const size_t operand : {kWeight, kBias}) {
    require_shape(checked, operand, "[channels]", std::array{channels});
    require_dense(checked, operand);
  }
  for (const size_t operand : {kMean, kRstd}) {
    require_shape(checked, operand, "[batch, groups]", std::array{batch, groups});
    require_dense(checked, operand);
  }
  require_channel_add(checked, kAdd, batch, channels);
}

// Of the given statistics, or 0.
int64_t slices_in_group(const CheckedCall& checked, int64_t batch, int64_t channels, int64_t groups) {
  if (checked.call.tensors[kStatisticsInput] == nullptr) return 0;
  const int64_t slices = checked_slices(checked, kStatisticsInput, batch, channels);
  if (slices % groups != 0)
    refuse("statistics: its {} slices are not a multiple of the {} groups", slices, groups);
  if (checked.call.tensors[kAdd] != nullptr && slices != channels)
    refuse("statistics: it has {} slices, and `add` needs one for each of the {} channels", slices, channels);
  return slices / groups;
}

kj::group_norm::Scaling scaling_of(const Call& call) {
  using enum kj::group_norm::Scaling;
  if (call.has(KJ_MEAN_ONLY) && call.has(KJ_EPS_OUTSIDE_ROOT)) {
    refuse("options: KJ_EPS_OUTSIDE_ROOT does not combine with KJ_MEAN_ONLY, which takes no root");
  }
  return call.has(KJ_MEAN_ONLY) ? none : call.has(KJ_EPS_OUTSIDE_ROOT) ? eps_outside_root : eps_inside_root;
}

// A vector never leaves one channel in NCHW, or one pixel in NHWC.
int64_t run_length(const Problem& problem) {
  return layout_of(problem) == Layout::nchw ? problem.sizes[kPixels] : problem.compiled[kChannels];
}

}  // namespace

GroupNormOp::GroupNormOp()
    : Op({kSchema<kj_group_norm_args>, kFields, all_variants(),
          /*needs_workspace=*/true, kGeneralAxes}) {}

void GroupNormOp::validate(CheckedCall& checked) const {
  const Call& call = checked.call;
  const kj_tensor& x = *call.tensors[kX];
  if (x.rank < 2 || x.rank > 5) {
    refuse("x: shape {} is not [batch, channels] and up to three spatial axes", format_extents(shape_of(x)));
  }
  const int64_t batch = x.shape[0];
  const int64_t channels = x.shape[1];
  const int64_t pixels = pixels_of(x);
  const int64_t groups = checked_groups(call.scalars[kGroupCount].integer, channels);
  if (channels > kMaxChannels || channels / groups * pixels > kMaxGroupElements ||
      batch > kMaxGroupsInBatch / groups) {
    refuse(
        "x: shape {} in {} groups is past the limit of 2^30 channels, 2^28 groups in all, and 2^31 - 1 "
        "elements in each",
        format_extents(shape_of(x)), groups);
  }
  if (batch > 0 && channels * pixels == 0 && (checked.present & (1U << kMean | 1U << kRstd)) != 0) {
    refuse("x: with shape {} its groups are empty, so they have no mean or rstd",
           format_extents(shape_of(x)));
  }
  require_shape(checked, kOut, "x's", shape_of(x));
  require_dtype_of(checked, kOut, kX);
  check_small_tensors(checked, batch, channels, groups);
  require_eps(call.scalars[kEps].real);

  Problem& problem = checked.problem;
  const Layout layout = common_layout(checked, {kX, kOut}, meant_layout(x));
  problem.sizes = {std::max<int64_t>(batch, 1), std::max<int64_t>(pixels, 1)};
  auto& has = problem.compiled;
  has[kDtype] = x.dtype;
  has[kChannels] = static_cast<int32_t>(channels);
  has[kGroups] = static_cast<int32_t>(groups);
  has[kLayout] = static_cast<int32_t>(layout);
  has[kWeightDtype] = dtype_of(call, kWeight);
  has[kBiasDtype] = dtype_of(call, kBias);
  has[kAddDtype] = dtype_of(call, kAdd);
  has[kActivation] = checked_activation(call.scalars[kActivationCode].integer);
  has[kStatistics] = static_cast<int32_t>(call.tensors[kStatisticsInput] != nullptr);
  uint64_t starts = run_length(problem) | start_bits(&x) | start_bits(call.tensors[kOut]);
  if (layout == Layout::nhwc) {
    for (const size_t operand : {kWeight, kBias, kAdd}) starts |= start_bits(call.tensors[operand]);
  }
  has[kAlign] = alignment_of(starts * element_size(problem));

  checked.start_notes<kj::group_norm::Args>() = {
      .x = x.data,
      .x_stride = image_stride(x),
      .channels = static_cast<uint32_t>(channels),
      .pixels = static_cast<uint32_t>(pixels),
      .group_channels = static_cast<uint32_t>(channels / groups),
      .weight = data_of(call, kWeight),
      .bias = data_of(call, kBias),
      .add = data_of(call, kAdd),
      .add_stride = call.tensors[kAdd] == nullptr ? 0 : image_stride(*call.tensors[kAdd]),
      .out = data_of(call, kOut),
      .out_stride = image_stride(*call.tensors[kOut]),
      .workspace = call.workspace,
      .mean = static_cast<float*>(data_of(call, kMean)),
      .rstd = static_cast<float*>(data_of(call, kRstd)),
      .eps = static_cast<float>(call.scalars[kEps].real),
      .scaling = scaling_of(call),
      .statistics = data_of(call, kStatisticsInput),
      .group_slices = static_cast<uint32_t>(slices_in_group(checked, batch, channels, groups))};
}

// Statistics of an image of another size differ only in their counts, which are rounded sums.
void GroupNormOp::check_indices(CheckedCall& checked, const ReadDevice& read) const {
  const kj_tensor* statistics = checked.call.tensors[kStatisticsInput];
  if (statistics == nullptr || element_count(*checked.call.tensors[kX]) == 0) return;
  const int64_t slices = statistics->shape[1];
  const int64_t count = checked.problem.compiled[kChannels] / slices * checked.problem.sizes[kPixels];
  std::vector<std::array<float, 4>> given(statistics->shape[0] * slices);
  read(given.data(), statistics->data, given.size() * sizeof given[0]);
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    if (std::abs(given[i][0] / static_cast<double>(count) - 1) < 1e-4) continue;
    refuse("statistics[{}, {}] is of {} elements, and that slice of x has {}", i / slices, i % slices,
           given[i][0], count);
  }
}

void GroupNormOp::complete(Problem& problem) const {
  auto& compiled = problem.compiled;
  require_groups_divide(compiled[kGroups], compiled[kChannels]);
  const int32_t weight_dtype = compiled[kWeightDtype] == kUnset ? compiled[kDtype] : compiled[kWeightDtype];
  fill_unset(problem, {{kAlign, kWidestAccess}, {kWeightDtype, weight_dtype}, {kBiasDtype, weight_dtype}});
  const int64_t element = element_size(problem);
  compiled[kAlign] =
      alignment_of(std::max<int64_t>(compiled[kAlign], element) | run_length(problem) * element);
}

// In NCHW the alignment follows the pixel count, so a range of counts has a class for each that occurs.
std::vector<ProblemRange> GroupNormOp::cover(const ProblemRange& stated) const {
  const int32_t stated_align = stated.smallest.compiled[kAlign];
  std::vector<ProblemRange> whole = Op::cover(stated);
  const int64_t fewest = stated.smallest.sizes[kPixels];
  const int64_t most = stated.largest.sizes[kPixels];
  if (layout_of(whole.front().smallest) == Layout::nhwc || fewest == most) return whole;

  const int64_t element = element_size(stated.smallest);
  std::vector<ProblemRange> ranges;
  for (int64_t align = kWidestAccess; align >= element; align /= 2) {
    const int64_t step = align / element;
    const int64_t first = ceil_div(fewest, step) * step;
    const int64_t last = most / step * step;
    const bool occurs =
        stated_align == kUnset
            ? first < last || (first == last && alignment_of(first * element) == align)
            : first <= last && ranges.empty() && align <= std::max<int64_t>(stated_align, element);
    if (!occurs) continue;
    ProblemRange& range = ranges.emplace_back(whole.front());
    range.smallest.sizes[kPixels] = first;
    range.largest.sizes[kPixels] = last;
    range.smallest.compiled[kAlign] = range.largest.compiled[kAlign] = static_cast<int32_t>(align);
  }
  return ranges;
}

}  // namespace kjit::group_norm

const kjit::Op& kjit::group_norm_op() { return forever<group_norm::GroupNormOp>(); }
