#include "ops/linear/weights_op.h"

#include "ops/common/single_choice_op.h"
#include "ops/registry.h"

namespace kjit::linear::weights {
namespace {

static_assert(int{device::kMxfp4} == KJ_LINEAR_MXFP4 && int{device::kMxfp4Blocks} == KJ_LAYOUT_MXFP4);

constexpr int64_t kMaxRows = 2 * kMaxFeatures;
constexpr int64_t kMxfp4Group = 32;

constexpr Field from_second_word(std::string_view name, int slot, std::span<const std::string_view> words) {
  Field field = word_field(name, slot, words);
  field.min = 1;
  return field;
}

// `prepared` is optional, so that a call without it can tell what it would write.
constexpr std::array<Operand, 4> kOperands{
    {{"codes", Operand::Access::read, true, {KJ_I32, KJ_U8}},
     {"scales", Operand::Access::read, true, kFloats | DtypeSet{KJ_U8}},
     {"zeros", Operand::Access::read, false, {KJ_I32}},
     {"prepared", Operand::Access::write, false, {KJ_U8}}}};
constexpr std::array kFields{
    kDtypeField, size_field("rows", kRows, kMaxRows), size_field("in_features", kFeatures, kMaxFeatures),
    from_second_word("layout", kLayout, kLayoutWords), from_second_word("form", kPreparedForm, kFormWords)};

std::string described(const kj_tensor& tensor) {
  return format("{} {}", dtype_name(tensor.dtype), format_extents(shape_of(tensor)));
}

void read_mxfp4(CheckedCall& checked) {
  const auto& tensors = checked.call.tensors;
  const kj_tensor& codes = *tensors[kCodes];
  if (codes.dtype != KJ_U8 ||
      !(codes.rank == 2 ? codes.shape[1] % 16 == 0 : codes.rank == 3 && codes.shape[2] == 16)) {
    refuse("codes: it is {}, and mxfp4 has u8 [rows, in_features / 32, 16] or [rows, in_features / 2]",
           described(codes));
  }
  const std::array groups{codes.shape[0], codes.rank == 2 ? codes.shape[1] / 16 : codes.shape[1]};
  if (tensors[kScales]->dtype != KJ_U8)
    refuse("scales: it is {}, and mxfp4 has u8 exponents", described(*tensors[kScales]));
  require_shape(checked, kScales, "[rows, in_features / 32]", groups);
  if (tensors[kZeros] != nullptr) refuse("zeros: mxfp4 has none");
  checked.problem.sizes = {groups[0], groups[1] * kMxfp4Group};
  checked.problem.compiled[kScaleDtype] = KJ_F32;  // unused
  checked.problem.compiled[kPreparedForm] = device::kMxfp4;
}

void read_int4(CheckedCall& checked, std::string_view layout) {
  const kj_tensor& codes = *checked.call.tensors[kCodes];
  const kj_tensor& scales = *checked.call.tensors[kScales];
  const bool awq = checked.problem.compiled[kLayout] == device::kAwq;
  const std::string_view axes = awq ? "[in_features, rows / 8]" : "[in_features / 8, rows]";
  if (codes.dtype != KJ_I32 || codes.rank != 2)
    refuse("codes: it is {}, and {} has i32 {}", described(codes), layout, axes);
  const int64_t rows = codes.shape[1] * (awq ? 8 : 1);
  const int64_t features = codes.shape[0] * (awq ? 1 : 8);
  if (scales.dtype == KJ_U8 || scales.rank != 2 || scales.shape[1] != rows || scales.shape[0] < 1) {
    refuse("scales: it is {}, and not floats of [groups, {}]. In {}, codes of {} are {}.", described(scales),
           rows, layout, format_extents(shape_of(codes)), axes);
  }
  const int64_t groups = scales.shape[0];
  const int64_t group = features / groups;
  if (features % groups != 0 || !(groups == 1 || group == 32 || group == 64 || group % kStepK == 0)) {
    refuse("scales: its {} groups do not cut {} input features into groups of 32, 64 or a multiple of 128",
           groups, features);
  }
  if (checked.call.tensors[kZeros] != nullptr && rows % 8 != 0)
    refuse("zeros: the {} rows do not fill its words of 8", rows);
  require_shape(checked, kZeros, "[groups, rows / 8]", std::array{groups, rows / 8});
  checked.problem.sizes = {rows, features};
  checked.problem.compiled[kScaleDtype] = scales.dtype;
  checked.problem.compiled[kPreparedForm] = group == 32   ? device::kInt4Group32
                                            : group == 64 ? device::kInt4Group64
                                                          : device::kInt4Group128;
}

class WeightsOp final : public SingleChoiceOp {
 public:
  WeightsOp() : SingleChoiceOp({"linear_weights", kOperands}, kFields) {}

  void validate(CheckedCall& checked) const override {
    const int64_t layout = checked.call.scalars[kLayoutCode].integer;
    if (layout < 1 || layout >= std::ssize(kLayoutWords))
      refuse("layout: {} is not one that kernjit {} knows", layout, KERNJIT_VERSION);
    checked.problem.compiled[kLayout] = static_cast<int32_t>(layout);
    if (layout == device::kMxfp4Blocks) {
      read_mxfp4(checked);
    } else {
      read_int4(checked, kLayoutWords[layout]);
    }
    const auto [rows, features] = first_sizes<2>(checked.problem);
    if (std::min(rows, features) < 1 || rows > kMaxRows || features > kMaxFeatures)
      refuse("codes: {} rows of {} input features are not within 1 to 2^21 rows of 1 to 2^20", rows,
             features);
    for (const size_t operand : {kCodes, kScales, kZeros}) require_dense(checked, operand);
  }

  void complete(Problem& problem) const override {
    auto& has = problem.compiled;
    fill_unset(
        problem,
        {{kLayout, has[kPreparedForm] == device::kMxfp4 ? device::kMxfp4Blocks : device::kGptq},
         {kPreparedForm, has[kLayout] == device::kMxfp4Blocks ? device::kMxfp4 : device::kInt4Group128}});
    if ((has[kLayout] == device::kMxfp4Blocks) != (has[kPreparedForm] == device::kMxfp4))
      refuse("form: {} is not made from the layout {}", kFormWords[has[kPreparedForm]],
             kLayoutWords[has[kLayout]]);
    if (has[kLayout] == device::kMxfp4Blocks) has[kScaleDtype] = KJ_F32;
  }

  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override {
    const auto& has = solution.problem.compiled;
    return {{format("linear_prepare_{}_{}", kLayoutWords[has[kLayout]], kFormWords[has[kPreparedForm]]),
             {"linear/prepare.h"},
             "kj::linear::Prepare<Config>",
             {{"kLayout", has[kLayout]},
              {"kForm", has[kPreparedForm]},
              {"Scale", element_type(solution.problem, kScaleDtype)}}}};
  }

  void launch(CheckedCall& checked, const Choice& /*choice*/, LaunchSink& sink) const override {
    const Call& call = checked.call;
    const auto [rows, features] = first_sizes<2>(checked.problem);
    const bool mxfp4 = checked.problem.compiled[kLayout] == device::kMxfp4Blocks;
    const device::PrepareArgs args{
        data_of(call, kCodes),
        data_of(call, kScales),
        static_cast<const uint32_t*>(data_of(call, kZeros)),
        static_cast<uint32_t*>(data_of(call, kPrepared)),
        static_cast<int>(rows),
        static_cast<int>(features),
        static_cast<int>(mxfp4 ? kMxfp4Group : features / call.tensors[kScales]->shape[0])};
    sink.submit({.blocks = blocks_in_lines(
                     ceil_div(element_count(*call.tensors[kPrepared]) / 4, device::kHelperThreads)),
                 .threads = device::kHelperThreads,
                 .args = &args,
                 .args_size = sizeof args});
  }
};

}  // namespace

kj_tensor prepared_view(void* data, kj_linear_form form, int64_t rows, int64_t in_features) {
  const std::array<int64_t, 2> shape{rows, device::PreparedRow{form, static_cast<int>(in_features)}.bytes()};
  return kj_contiguous(data, KJ_U8, 2, shape.data());
}

std::vector<ProblemRange> preparing(int32_t form) {
  std::vector<ProblemRange> ranges;
  const auto add = [&](kj_dtype scales, int32_t layout) {
    const Problem smallest{&linear_weights_op(), {scales, layout, form}, {1, 1}};
    ranges.push_back({smallest, {smallest.op, smallest.compiled, {kMaxRows, kMaxFeatures}}});
  };
  if (form == device::kMxfp4) add(KJ_F32, device::kMxfp4Blocks);
  if (form == device::kPlain || form == device::kMxfp4) return ranges;
  for (const int32_t layout : {device::kGptq, device::kGptqV2, device::kAwq}) {
    for (const kj_dtype scales : kFloats.members()) add(scales, layout);
  }
  return ranges;
}

}  // namespace kjit::linear::weights

const kjit::Op& kjit::linear_weights_op() { return forever<linear::weights::WeightsOp>(); }
