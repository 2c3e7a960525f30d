#include "capi/op_api.h"
#include "ops/experts/schema.h"
#include "ops/linear/weights_op.h"
#include "ops/registry.h"

namespace kjit::linear {
namespace {

constexpr int64_t kMaxStackedRows = 1 << 27;  // of all experts
constexpr size_t kFirstCheckpointSize = KJ_SIZE_THROUGH(kj_linear_checkpoint, zeros);
constexpr size_t kFirstWeightsSize = KJ_SIZE_THROUGH(kj_linear_weights, shape);

kj_tensor tensor_of(const kj_linear_weights& prepared) {
  return weights::prepared_view(prepared.data, prepared.form, prepared.shape[0], prepared.shape[1]);
}

// A descriptor may have been stored, so nothing in it is taken on trust.
kj_linear_weights checked_weights(const kj_linear_weights* given) {
  kj_linear_weights converted;
  const kj_linear_weights prepared = read_struct(given, "prepared", kFirstWeightsSize, converted);
  if (prepared.form < 1 || prepared.form >= std::ssize(kFormWords))
    refuse("prepared: form {} is not one that kernjit {} knows", prepared.form, KERNJIT_VERSION);
  if (std::ranges::min(prepared.shape) < 1 || prepared.shape[0] > kMaxStackedRows ||
      prepared.shape[1] > kMaxFeatures)
    refuse("prepared: shape {} is not within 1 to 2^27 rows of 1 to 2^20 features",
           format_extents(prepared.shape));
  const kj_tensor bytes = tensor_of(prepared);
  if (prepared.size < static_cast<size_t>(element_count(bytes))) {
    refuse("prepared: {} weights of {} take {} bytes, and its size is {}", kFormWords[prepared.form],
           format_extents(prepared.shape), element_count(bytes), prepared.size);
  }
  if (address_of(bytes) % kWidestAccess != 0)
    refuse("prepared: address {:#x} is not a multiple of 16", address_of(bytes));
  return prepared;
}

// It holds the view of prepared weights for as long as the call lasts.
struct FillCall {
  kj_tensor bytes;

  void operator()(const kj_linear_args& args, Call& call) {
    FillFromSchema()(args, call);
    if (args.prepared == nullptr) return;
    if (args.weight != nullptr) refuse("give weight or prepared, not both");
    const kj_linear_weights prepared = checked_weights(args.prepared);
    call.tensors[kWeight] = &(bytes = tensor_of(prepared));
    call.scalars[kFormCode].integer = prepared.form;
    call.scalars[kPreparedFeatures].integer = prepared.shape[1];
  }
};

struct FillExperts {
  std::array<kj_tensor, 2> bytes;

  void operator()(const kj_experts_args& args, Call& call) {
    FillFromSchema()(args, call);
    for (const size_t nth : {0, 1}) {
      const kj_linear_weights* given = nth == 0 ? args.prepared_gate_up : args.prepared_down;
      if (given == nullptr) continue;
      if (call.tensors[experts::kGateUp + nth] != nullptr)
        refuse("give {0} or prepared_{0}, not both", nth == 0 ? "gate_up" : "down");
      const kj_linear_weights prepared = checked_weights(given);
      call.tensors[experts::kGateUp + nth] = &(bytes[nth] = tensor_of(prepared));
      call.scalars[experts::kFormCodes + nth].integer = prepared.form;
      call.scalars[experts::kPreparedFeatures + nth].integer = prepared.shape[1];
    }
  }
};

void fill_from_checkpoint(const kj_linear_checkpoint& checkpoint, Call& call) {
  require_options(call, 0);
  call.tensors = {checkpoint.codes, checkpoint.scales, checkpoint.zeros, nullptr};
  call.scalars[weights::kLayoutCode].integer = checkpoint.layout;
}

kj_linear_weights describe_weights(const Call& call) {
  const Problem problem = CheckedCall(linear_weights_op(), call).problem;
  kj_linear_weights described{.form = problem.compiled[weights::kPreparedForm],
                              .shape = {problem.sizes[weights::kRows], problem.sizes[weights::kFeatures]}};
  described.size = element_count(tensor_of(described));
  return described;
}

void prepare_weights(Runtime& runtime, kj_device device, Call call, const kj_linear_weights& prepared) {
  const kj_linear_weights needed = describe_weights(call);
  if (needed.form != prepared.form || !std::ranges::equal(needed.shape, prepared.shape)) {
    refuse("prepared: the checkpoint makes {} {}, and the descriptor is for {} {}", kFormWords[needed.form],
           format_extents(needed.shape), kFormWords[prepared.form], format_extents(prepared.shape));
  }
  if (prepared.data == nullptr) refuse("prepared: data is null; point it at {} bytes", needed.size);
  const kj_tensor bytes = tensor_of(prepared);
  call.tensors[weights::kPrepared] = &bytes;
  runtime.call(linear_weights_op(), device, call);
}

}  // namespace
}  // namespace kjit::linear

KJ_DEFINE_OP(linear, linear::FillCall)
KJ_DEFINE_OP(experts, linear::FillExperts)

kj_status kj_linear_describe_weights(kj_runtime* runtime, const kj_linear_checkpoint* checkpoint,
                                     kj_linear_weights* weights) {
  using namespace kjit;
  return with_call<linear::kFirstCheckpointSize>(
      linear_weights_op(), runtime, checkpoint, linear::fill_from_checkpoint,
      [&](const Op& /*op*/, kj_device /*device*/, const Call& call) {
        write_descriptor(weights, linear::kFirstWeightsSize, [&] { return linear::describe_weights(call); });
      });
}

kj_status kj_linear_prepare_weights(kj_runtime* runtime, const kj_linear_checkpoint* checkpoint,
                                    const kj_linear_weights* weights) {
  using namespace kjit;
  return with_call<linear::kFirstCheckpointSize>(
      linear_weights_op(), runtime, checkpoint, linear::fill_from_checkpoint,
      [&](const Op& /*op*/, kj_device device, const Call& call) {
        linear::prepare_weights(*runtime, device, call, linear::checked_weights(weights));
      });
}
