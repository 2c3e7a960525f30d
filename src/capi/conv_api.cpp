#include "capi/op_api.h"
#include "ops/conv/conv.h"
#include "ops/registry.h"

namespace kjit::conv {
namespace {

constexpr size_t kFirstArgsSize = kSchema<kj_conv2d_args>.first_struct_size;
constexpr size_t kFirstWeightsSize = KJ_SIZE_THROUGH(kj_conv2d_weights, shape);

void require_form(kj_conv2d_form form, kj_conv2d_form least) {
  if (form < least || form >= std::ssize(kFormWords))
    refuse("form: {} is not one that kernjit {} knows", form, KERNJIT_VERSION);
}

kj_tensor tensor_of(const kj_conv2d_weights& weights) {
  const Form form = Form::of(weights.form);
  const auto& shape = weights.shape;
  return kj_contiguous(weights.data, form.stored_dtype(weights.dtype), 3,
                       form.shape(shape[0], shape[1], shape[2] * shape[3]).data());
}

size_t size_of(const kj_tensor& dense) { return element_count(dense) * dtype_size(dense.dtype); }

// A descriptor may have been stored, so nothing in it is taken on trust.
kj_conv2d_weights checked_weights(const kj_conv2d_weights* given) {
  kj_conv2d_weights converted;
  const kj_conv2d_weights weights = read_struct(given, "prepared", kFirstWeightsSize, converted);
  require_form(weights.form, KJ_FORM_DIRECT);
  require_plain_weight(kj_contiguous(nullptr, KJ_F32, 4, weights.shape));
  const Form form = Form::of(weights.form);
  if (!is_dtype(weights.dtype) || !(form.bf16x3 ? DtypeSet{KJ_F32} : kFloats).has(weights.dtype) ||
      (form.winograd != 0 && (weights.shape[2] != 3 || weights.shape[3] != 3))) {
    refuse("prepared: dtype {} and shape {} are not those of {} weights", weights.dtype,
           format_extents(weights.shape), kFormWords[weights.form]);
  }
  if (const size_t needed = size_of(tensor_of(weights)); weights.size < needed) {
    refuse("prepared: these weights take {} bytes, and its size is {}", needed, weights.size);
  }
  return weights;
}

// It holds the view of prepared weights for as long as the call lasts.
struct FillCall {
  kj_tensor prepared;

  void operator()(const kj_conv2d_args& args, Call& call) {
    FillFromSchema()(args, call);
    if (args.prepared == nullptr) return;
    if (args.weight != nullptr) refuse("give weight or prepared, not both");
    const kj_conv2d_weights weights = checked_weights(args.prepared);
    call.tensors[kWeight] = &(prepared = tensor_of(weights));
    call.scalars[kFormCode].integer = weights.form;
    for (const int i : {0, 1, 2}) call.scalars[kPreparedChannels + i].integer = weights.shape[1 + i];
  }
};

// The problem of a call that may lack x and out.
Problem typical_problem(Call call) {
  constexpr int64_t kUsualSide = 64;
  const kj_tensor& weight = non_null(call.tensors[kWeight], "weight");
  if (call.tensors[kX] != nullptr || call.tensors[kOut] != nullptr)
    return CheckedCall(conv2d_op(), call).problem;
  require_plain_weight(weight);
  std::array<int64_t, 4> in{1, weight.shape[1]};
  for (const int axis : {0, 1}) {
    const auto setting = [&](int slot) {
      return std::clamp<int64_t>(call.scalars[slot + axis].integer, 0, kMaxSpan);
    };
    in[2 + axis] =
        (kUsualSide - 1) * setting(kStrides) + (weight.shape[2 + axis] - 1) * setting(kDilations) + 1;
  }
  const kj_dtype dtype = call.has(KJ_TF32) ? KJ_F32 : weight.dtype;
  const kj_tensor x = kj_contiguous(nullptr, dtype, 4, in.data());
  const kj_tensor out = kj_contiguous(
      nullptr, dtype, 4, std::array<int64_t, 4>{1, weight.shape[0], kUsualSide, kUsualSide}.data());
  call.tensors = {&x, &weight, nullptr, nullptr, &out};
  std::fill_n(&call.scalars[kPadding], 4, Scalar{.integer = 0});
  return CheckedCall(conv2d_op(), call).problem;
}

kj_conv2d_weights describe_weights(const Runtime& runtime, kj_device device, const Call& call,
                                   kj_conv2d_form form) {
  require_form(form, KJ_FORM_AUTOMATIC);
  require_options(call, kSchema<kj_conv2d_args>.options);
  if (call.scalars[kFormCode].integer != 0) refuse("prepared: a typical call has the plain weight");
  Problem problem = typical_problem(call);
  if (form == KJ_FORM_AUTOMATIC)
    form =
        form_of(problem, runtime.tuning().explain(problem, find_device(device).target()).route.choice).code();
  problem.compiled[kWeightDtype] = operand_dtype(problem);
  problem.compiled[kForm] = form;
  require_consistent(problem);

  kj_conv2d_weights weights{.form = form, .dtype = operand_dtype(problem)};
  std::copy_n(call.tensors[kWeight]->shape, 4, weights.shape);
  weights.size = size_of(tensor_of(weights));
  return weights;
}

void prepare_weights(Runtime& runtime, kj_device device, const Call& call, const kj_conv2d_weights& weights) {
  const kj_tensor& weight = non_null(call.tensors[kWeight], "weight");
  require_plain_weight(weight);
  const bool widens = weights.dtype == KJ_F32 && !Form::of(weights.form).bf16x3;
  if (!std::equal(weights.shape, weights.shape + 4, weight.shape) ||
      (weight.dtype != weights.dtype && !widens)) {
    refuse("weight: it is {} {}, and the descriptor is for {} {}", dtype_name(weight.dtype),
           format_extents(shape_of(weight)), dtype_name(weights.dtype), format_extents(weights.shape));
  }
  const kj_tensor out = tensor_of(weights);
  runtime.call(
      conv2d_weights_op(), device,
      {{&weight, &out}, {Scalar{.integer = weights.form}}, call.options & KJ_DEPENDENT_LAUNCH, call.stream});
}

}  // namespace
}  // namespace kjit::conv

KJ_DEFINE_OP(conv2d, conv::FillCall)

kj_status kj_conv2d_describe_weights(kj_runtime* runtime, const kj_conv2d_args* typical, kj_conv2d_form form,
                                     kj_conv2d_weights* weights) {
  using namespace kjit;
  return with_call<conv::kFirstArgsSize>(conv2d_op(), runtime, typical, conv::FillCall(),
                                         [&](const Op& /*op*/, kj_device device, const Call& call) {
                                           write_descriptor(weights, conv::kFirstWeightsSize, [&] {
                                             return conv::describe_weights(*runtime, device, call, form);
                                           });
                                         });
}

kj_status kj_conv2d_prepare_weights(kj_runtime* runtime, const kj_conv2d_args* typical,
                                    const kj_conv2d_weights* weights) {
  using namespace kjit;
  return with_call<conv::kFirstArgsSize>(conv2d_weights_op(), runtime, typical, conv::FillCall(),
                                         [&](const Op& /*op*/, kj_device device, const Call& call) {
                                           conv::prepare_weights(*runtime, device, call,
                                                                 conv::checked_weights(weights));
                                         });
}
