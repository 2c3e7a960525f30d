#include "capi/op_api.h"
#include "ops/conv/conv.h"
#include "ops/registry.h"

namespace kjit::conv {
namespace {

constexpr size_t kFirstWeightsSize = KJ_SIZE_THROUGH(kj_conv2d_weights, shape);

void require_form(kj_conv2d_form form, kj_conv2d_form least) {
  if (form < least || form >= std::ssize(kFormWords))
    refuse("form: {} is not one that kernjit {} knows", form, KERNJIT_VERSION);
}

// The plain weights, with no data.
kj_tensor plain_view(const kj_conv2d_weights& weights) {
  const auto& shape = weights.shape;
  if (weights.depth == 0) return kj_contiguous(nullptr, KJ_F32, 4, shape);
  return kj_contiguous(nullptr, KJ_F32, 5,
                       std::array{shape[0], shape[1], weights.depth, shape[2], shape[3]}.data());
}

kj_tensor tensor_of(const kj_conv2d_weights& weights) {
  const Form form = Form::of(weights.form);
  const auto& shape = weights.shape;
  return kj_contiguous(
      weights.data, form.stored_dtype(weights.dtype), 3,
      form.shape(shape[0], shape[1], std::max<int64_t>(weights.depth, 1) * shape[2] * shape[3]).data());
}

size_t size_of(const kj_tensor& dense) { return element_count(dense) * dtype_size(dense.dtype); }

// A descriptor may have been stored, so nothing in it is taken on trust.
kj_conv2d_weights checked_weights(const kj_conv2d_weights* given, int axes) {
  kj_conv2d_weights converted;
  const kj_conv2d_weights weights = read_struct(given, "prepared", kFirstWeightsSize, converted);
  require_form(weights.form, KJ_FORM_DIRECT);
  if ((weights.depth != 0) != (axes == 3))
    refuse("prepared: these weights have a depth of {}, so they are for conv{}d", weights.depth, 5 - axes);
  require_plain_weight(plain_view(weights), axes);
  const Form form = Form::of(weights.form);
  if (!is_dtype(weights.dtype) || !(form.bf16x3 ? DtypeSet{KJ_F32} : kFloats).has(weights.dtype) ||
      (!form.is_direct() && (axes == 3 || weights.shape[2] != 3 || weights.shape[3] != 3))) {
    refuse("prepared: dtype {} and shape {} are not those of {} weights", weights.dtype,
           format_extents(weights.shape), kFormWords[weights.form]);
  }
  if (const size_t needed = size_of(tensor_of(weights)); weights.size < needed) {
    refuse("prepared: these weights take {} bytes, and its size is {}", needed, weights.size);
  }
  return weights;
}

template <class Args>
constexpr int kAxes = std::extent_v<decltype(Args::stride)>;

// It holds the views that it makes for as long as the call lasts.
class FillCall {
 public:
  FillCall() {}  // NOLINT(modernize-use-equals-default): that would zero the views in every call

  template <class Args>
  void operator()(const Args& args, Call& call) {
    FillFromSchema()(args, call);
    const kj_tensor* first = args.x != nullptr ? args.x : args.weight;
    if (kAxes<Args> == 2 && first != nullptr && first->rank == 3) give_height(call);
    if (args.prepared == nullptr) return;
    if (args.weight != nullptr) refuse("give weight or prepared, not both");
    const kj_conv2d_weights weights = checked_weights(args.prepared, kAxes<Args>);
    call.tensors[kWeight] = &(prepared_ = tensor_of(weights));
    call.scalars[kFormCode].integer = weights.form;
    call.scalars[kPreparedChannels].integer = weights.shape[1];
    call.scalars[kPreparedDepth].integer = weights.depth;
    for (const int axis : {0, 1}) call.scalars[kPreparedKernel + axis].integer = weights.shape[2 + axis];
  }

 private:
  // 1D is 2D with a height of 1.
  void give_height(Call& call) {
    if (call.scalars[kUpsampleFactor].integer == 2)
      refuse("upsample: it is for images, and x has one spatial axis");
    if (const kj_tensor* weight = call.tensors[kWeight]; weight != nullptr && weight->rank == 4) {
      refuse("weight: shape {} has a height axis, and x has none; one image needs a batch axis of 1",
             shape_text(*weight));
    }
    for (size_t slot = 0; slot < kTensors; ++slot) {
      const kj_tensor* given = call.tensors[slot];
      if (given == nullptr || slot == kScale || slot == kBias || slot == kAdd || slot == kStatisticsOutput)
        continue;
      // An epilogue's tensors broadcast, so they may lack the batch.
      if (given->rank != 3 && !(given->rank == 2 && slot >= kEpilogueTensors)) continue;
      kj_tensor& view = with_height_[slot] = *given;
      const int last = view.rank++;
      view.shape[last] = std::exchange(view.shape[last - 1], 1);
      view.strides[last] = std::exchange(view.strides[last - 1], 0);
      call.tensors[slot] = &view;
    }
    call.scalars[kStrides].integer = call.scalars[kDilations].integer = 1;
    call.scalars[kPadding].integer = call.scalars[kPadding + 2].integer = 0;
  }

  kj_tensor prepared_;
  std::array<kj_tensor, kTensors> with_height_;
};

// The problem of a call that may lack x and out.
Problem typical_problem(const Op& op, int axes, Call call) {
  constexpr int64_t kUsualSide = 64;
  const kj_tensor& weight = non_null(call.tensors[kWeight], "weight");
  if (call.tensors[kX] != nullptr || call.tensors[kOut] != nullptr) return CheckedCall(op, call).problem;
  require_plain_weight(weight, axes);
  const auto setting = [&](int slot, int64_t most) {
    return std::clamp<int64_t>(call.scalars[slot].integer, 1, most);
  };
  std::array<int64_t, 5> in{1, weight.shape[1] * setting(kGroupCount, kMaxChannels)};
  std::array<int64_t, 5> made{1, weight.shape[0], kUsualSide, kUsualSide, kUsualSide};
  const int64_t factor = setting(kUpsampleFactor, 2);
  for (int axis = 2 - axes; axis < 2; ++axis) {
    const int64_t stride = setting(kStrides + axis, kMaxSpan);
    const int64_t reach = (weight.shape[axes + axis] - 1) * setting(kDilations + axis, kMaxSpan);
    in[axes + axis] = ceil_div((kUsualSide - 1) * stride + reach + 1, factor);
    made[axes + axis] = (in[axes + axis] * factor - reach - 1) / stride + 1;
  }
  const kj_dtype dtype = call.has(KJ_TF32) ? KJ_F32 : weight.dtype;
  const kj_tensor x = kj_contiguous(nullptr, dtype, weight.rank, in.data());
  const kj_tensor out = kj_contiguous(nullptr, dtype, weight.rank, made.data());
  call.tensors = {&x, &weight, nullptr, nullptr, &out};
  std::fill_n(&call.scalars[kPadding], 2 * axes, Scalar{.integer = 0});
  return CheckedCall(op, call).problem;
}

kj_conv2d_weights described_weights(const Runtime& runtime, kj_device device, Problem problem,
                                    kj_conv2d_form form) {
  if (form == KJ_FORM_AUTOMATIC)
    form = form_of(problem, runtime.tuning().explain(problem, runtime.target_of(device)).route.choice).code();
  auto& has = problem.compiled;
  has[kWeightDtype] = operand_dtype(problem);
  has[kForm] = form;
  require_consistent(problem);

  kj_conv2d_weights weights{
      .form = form,
      .dtype = operand_dtype(problem),
      .shape = {has[kOutChannels], per_group(problem, kInChannels), has[kKernelHeight], has[kKernelWidth]},
      .depth = has[kKernelDepth]};
  weights.size = size_of(tensor_of(weights));
  return weights;
}

template <class Args>
kj_status describe_weights(const Op& op, kj_runtime* runtime, const Args* typical, kj_conv2d_form form,
                           kj_conv2d_weights* weights) {
  const auto describe = [&](const Op& /*op*/, kj_device device, const Call& call) {
    write_descriptor(
        weights, kAxes<Args> == 3 ? KJ_SIZE_THROUGH(kj_conv2d_weights, depth) : kFirstWeightsSize, [&] {
          require_form(form, KJ_FORM_AUTOMATIC);
          require_options(call, kSchema<Args>.options);
          if (call.scalars[kFormCode].integer != 0) refuse("prepared: a typical call has the plain weight");
          return described_weights(*runtime, device, typical_problem(op, kAxes<Args>, call), form);
        });
  };
  return with_call<kSchema<Args>.first_struct_size>(op, runtime, typical, FillCall(), describe);
}

template <class Args>
kj_status prepare_weights(kj_runtime* runtime, const Args* typical, const kj_conv2d_weights* given) {
  const auto prepare = [&](const Op& op, kj_device device, const Call& call) {
    const kj_conv2d_weights weights = checked_weights(given, kAxes<Args>);
    const kj_tensor& weight = non_null(call.tensors[kWeight], "weight");
    require_plain_weight(weight, kAxes<Args>);
    const kj_tensor plain = plain_view(weights);
    const bool widens = weights.dtype == KJ_F32 && !Form::of(weights.form).bf16x3;
    if (!std::ranges::equal(shape_of(plain), shape_of(weight)) ||
        (weight.dtype != weights.dtype && !widens)) {
      refuse("weight: it is {} {}, and the descriptor is for {} {}", dtype_name(weight.dtype),
             format_extents(shape_of(weight)), dtype_name(weights.dtype), format_extents(shape_of(plain)));
    }
    const kj_tensor out = tensor_of(weights);
    runtime->call(op, device,
                  {{&weight, &out},
                   {Scalar{.integer = weights.form}},
                   call.options & KJ_DEPENDENT_LAUNCH,
                   call.stream});
  };
  return with_call<kSchema<Args>.first_struct_size>(conv2d_weights_op(), runtime, typical, FillCall(),
                                                    prepare);
}

}  // namespace
}  // namespace kjit::conv

KJ_DEFINE_OP(conv2d, conv::FillCall)
KJ_DEFINE_OP(conv3d, conv::FillCall)

kj_status kj_conv2d_describe_weights(kj_runtime* runtime, const kj_conv2d_args* typical, kj_conv2d_form form,
                                     kj_conv2d_weights* weights) {
  return kjit::conv::describe_weights(kjit::conv2d_op(), runtime, typical, form, weights);
}

kj_status kj_conv3d_describe_weights(kj_runtime* runtime, const kj_conv3d_args* typical, kj_conv2d_form form,
                                     kj_conv2d_weights* weights) {
  return kjit::conv::describe_weights(kjit::conv3d_op(), runtime, typical, form, weights);
}

kj_status kj_conv2d_prepare_weights(kj_runtime* runtime, const kj_conv2d_args* typical,
                                    const kj_conv2d_weights* weights) {
  return kjit::conv::prepare_weights(runtime, typical, weights);
}

kj_status kj_conv3d_prepare_weights(kj_runtime* runtime, const kj_conv3d_args* typical,
                                    const kj_conv2d_weights* weights) {
  return kjit::conv::prepare_weights(runtime, typical, weights);
}
